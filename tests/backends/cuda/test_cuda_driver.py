"""The calls to the driver and to cuBLAS, with stand-ins for their answers."""

import threading
from unittest import mock

import pytest

from nbmlp import DeviceError
from nbmlp.backends.cuda.interface import Gemm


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


def test_cuda_in_a_forked_process_gives_the_remedy(driver):
    gpu, calls = driver.GPU(0), driver.driver
    calls.cuCtxPushCurrent.return_value = (calls.CUresult.CUDA_ERROR_NOT_INITIALIZED,)
    with pytest.raises(DeviceError, match="'spawn'"):
        gpu.open_stream()


@pytest.mark.parametrize(
    ("status", "message"), [("ALLOC_FAILED", "partial_fit"), ("NOT_SUPPORTED", "tf32 product")]
)
def test_a_failed_cuda_product_is_a_device_error(monkeypatch, status, message):
    blas = pytest.importorskip("nbmlp.backends.cuda.blas")
    for name in "create", "set_stream", "set_workspace", "gemm_ex":
        monkeypatch.setattr(blas.cublas, name, mock.Mock())
    # cuBLAS's own exception needs a driver, to describe itself.
    error = type("Error", (Exception,), {"status": blas.cublas.Status[status]})
    monkeypatch.setattr(blas.cublas, "cuBLASError", error)
    blas.cublas.gemm_ex.side_effect = error
    with pytest.raises(DeviceError, match=message):
        blas.Blas(0, 0, 0).multiply(Gemm(False, False, *[1] * 9, "tf32"))
