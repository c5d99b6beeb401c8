"""The calls to the driver and to cuBLAS, with stand-ins for their answers."""

import threading
from unittest import mock

import pytest


@pytest.fixture
def driver(monkeypatch):
    """Give the module, with a driver that has one GPU and agrees to everything."""
    module = pytest.importorskip("nbmlp.backends.cuda.driver")
    results = {"cuDeviceGetName": b"GPU", "cuDriverGetVersion": 99_000, "cuDeviceGetAttribute": 9}
    results |= {"cuDeviceGetCount": 1}
    for name in dir(module.driver):
        if name.startswith("cu") and name[2].isupper():
            answer = module.driver.CUresult.CUDA_SUCCESS, results.get(name, 0)
            answer = answer[:1] if name == "cuInit" else answer
            monkeypatch.setattr(module.driver, name, mock.Mock(return_value=answer, __name__=name))
    monkeypatch.setattr(module.GPUStream, "_open_blas", lambda self: mock.Mock())
    return module


@pytest.mark.parametrize("action", ["adopt", "close"])
def test_no_thread_waits_for_a_cuda_device_during_a_capture(driver, action):
    gpu = driver.GPU(0)
    other = gpu.open_stream()
    other.capture(lambda: None)
    thread = threading.Thread(
        target=other.close if action == "close" else lambda: gpu.adopt(8, None)
    )

    def queue_work():
        thread.start()
        thread.join(0.2)
        assert thread.is_alive()

    gpu.open_stream().capture(queue_work)
    thread.join()
