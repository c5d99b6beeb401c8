"""What happens before any kernel runs: imports, parameters, and machines without a GPU."""

import contextlib
import sys
import types

import numpy as np
import pytest

import nbmlp
from nbmlp.backends.cuda import device, routines, throttle
from nbmlp.backends.placement import Placement
from nbmlp.cli import main
from tests.graph import steps

X = np.random.default_rng(0).normal(size=(6, 2))


def fit(**params):
    return nbmlp.MLPRegressor(**params).fit(X, X[:, 0])


def test_importing_and_fitting_on_the_cpu_never_touch_cuda(python):
    code = (
        "import sys, nbmlp; nbmlp.MLPRegressor().fit([[0], [1]], [0, 1]).predict([[2]]);"
        "print([m for m in ('cuda.bindings', 'numba.cuda', 'nvmath') if m in sys.modules])"
    )
    python("-c", code)  # compiling for the CPU imports Numba, which looks for its targets
    assert python("-c", code).strip() == "[]"


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"device": "gpu"}, "device must be 'cpu', 'cuda' or"),
        ({"device": "cuda:-1"}, "device must be 'cpu', 'cuda' or"),
        ({"device": 0}, "'device' parameter"),
        ({"precision": "half"}, "'precision' parameter"),
        ({"precision": "tf32"}, "needs device='cuda'"),
        ({"precision": "tf32", "device": "cuda", "dtype": "float64"}, "needs dtype='float32'"),
    ],
)
def test_bad_cuda_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        fit(**params)


@pytest.fixture
def unopened(monkeypatch):
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    monkeypatch.setattr(device, "_device", device._device.__wrapped__)


@pytest.mark.usefixtures("unopened")
def test_a_missing_cuda_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    monkeypatch.delitem(sys.modules, "nbmlp.backends.cuda.driver", raising=False)
    with pytest.raises(nbmlp.DeviceError, match="its `cuda` extra"):
        fit(device="cuda")
    assert main(["info"]) == 0
    assert "none: device='cuda' needs packages" in capsys.readouterr().out


@pytest.mark.usefixtures("unopened")
@pytest.mark.parametrize(
    ("status", "message"),
    [
        (None, "No NVIDIA driver was found"),
        ("CUDA_ERROR_NO_DEVICE", "No CUDA device is visible"),
        ("CUDA_ERROR_NOT_INITIALIZED", "did not start .*NOT_INITIALIZED"),
    ],
)
def test_a_cuda_driver_that_cannot_start_is_named(monkeypatch, status, message):
    driver = pytest.importorskip("cuda.bindings.driver")

    def start(flags):
        if status is None:
            raise RuntimeError("libcuda.so.1 was not found")
        return (getattr(driver.CUresult, status),)

    monkeypatch.setattr(driver, "cuInit", start)
    with pytest.raises(nbmlp.DeviceError, match=f"{message}.*device='cpu'"):
        fit(device="cuda")


def test_info_describes_a_cuda_device(simulator, capsys):
    assert main(["info"]) == 0
    assert "simulated GPU (compute capability 9.0, 3 multiprocessors" in capsys.readouterr().out


def test_an_old_cuda_device_refuses_tensor_core_precisions(simulator, monkeypatch):
    monkeypatch.setattr(simulator, "compute_capability", (7, 5))
    with pytest.raises(nbmlp.DeviceError, match=r"needs compute capability 8\.0"):
        fit(device="cuda", precision="bfloat16")


@pytest.mark.parametrize(
    ("width", "n_multiprocessors", "cooperates", "expected"),
    [
        (256, 132, True, routines.CooperativeRoutine),
        (1024, 132, True, routines.GraphRoutine),
        (256, 8, True, routines.GraphRoutine),
        (256, 132, False, routines.GraphRoutine),
    ],
)
def test_the_cuda_runner_follows_the_work_and_the_device(
    simulator, monkeypatch, width, n_multiprocessors, cooperates, expected
):
    monkeypatch.delenv("NBMLP_CUDA_RUNNER", raising=False)
    monkeypatch.setattr(simulator, "n_multiprocessors", n_multiprocessors)
    monkeypatch.setattr(simulator, "prepare", lambda r: 5 * (cooperates or r.runner != "steps"))
    step = steps.Plain((54, width, width, 7))
    workspace = Placement(0).open(np.float32, step.graph.sizes)
    routine = workspace.load(step.plan, 256)
    workspace.close()
    assert type(routine) is expected
    assert routine._n_blocks == 5  # never more than can be resident


def test_a_short_batch_does_not_delay_ctrl_c_on_cuda(simulator, monkeypatch):
    runs = []  # in seconds, at a millisecond for each row
    monkeypatch.setenv("NBMLP_CUDA_RUNNER", "graph")
    monkeypatch.setattr(routines.GraphRoutine, "_queue", lambda _, n: runs.append(n.sum() / 1000))
    monkeypatch.setattr(routines, "time", types.SimpleNamespace(perf_counter=lambda: sum(runs)))
    monkeypatch.setattr(throttle, "_LATENCY", 10**9)
    step = steps.Plain((2, 2, 2))
    with contextlib.closing(Placement(0).open(np.float64, step.graph.sizes)) as workspace:
        routine = workspace.load(step.plan, 40)
        for name in "X", "y":
            workspace.bind(name, np.ones((401, 2)))
        routine.run(np.arange(401))
        routine.run(np.arange(401))
    assert max(runs) <= 0.05
