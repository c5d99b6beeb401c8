import contextlib
import gc
import subprocess
import sys
import textwrap

import pytest

from nbmlp import registry
from nbmlp.backends.cuda.device import get_device
from nbmlp.backends.placement import Placement


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Give a function that makes a one-module plugin package look installed."""

    def install(package, source):
        module = f"{package.replace('-', '_')}_{tmp_path.name}"
        (tmp_path / f"{module}.py").write_text(textwrap.dedent(source))
        info = tmp_path / f"{package.replace('-', '_')}-1.0.dist-info"
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[nbmlp]\nplugin = {module}\n")
        monkeypatch.syspath_prepend(tmp_path)
        registry.catalogue.cache_clear()

    yield install
    registry.catalogue.cache_clear()


@pytest.fixture
def simulator(monkeypatch):
    """Make ``device="cuda"`` the simulated GPU, and check that its memory is freed afterwards."""
    # Setting the variable would also reach Numba, if it were first imported meanwhile.
    monkeypatch.setattr("nbmlp.backends.cuda.device.is_simulated", lambda: True)
    device = get_device(0)
    before = set(device.memories)
    yield device
    if set(device.memories) != before:
        gc.collect()  # a model keeps the memory of its last prediction
    assert set(device.memories) == before


GPUS = [
    pytest.param(
        (kind, runner), id=f"cuda-{kind}-{runner}", marks=[pytest.mark.gpu] * (kind == "gpu")
    )
    for kind in ("simulator", "gpu")
    for runner in ("cooperative", "graph")
]


def select_gpu(request):
    kind, runner = request.param
    request.getfixturevalue("monkeypatch").setenv("NBMLP_CUDA_RUNNER", runner)
    return request.getfixturevalue("simulator") if kind == "simulator" else get_device(0)


@pytest.fixture(params=GPUS)
def gpu(request):
    """The simulator and then a real GPU, each with both ways of running a plan."""
    return select_gpu(request)


@pytest.fixture(params=["cpu", *GPUS])
def open_workspace(request):
    """``open_workspace(dtype, sizes)``, for each back end. A slow one `is_simulated`."""
    is_cpu = request.param == "cpu"
    if not is_cpu:
        select_gpu(request)
    with contextlib.ExitStack() as stack:

        def open_workspace(*args):
            return stack.enter_context(
                contextlib.closing(Placement(None if is_cpu else 0).open(*args))
            )

        open_workspace.is_simulated = not is_cpu and request.param[0] == "simulator"
        yield open_workspace


@pytest.fixture
def python():
    """Give a function that runs Python with some arguments, and returns what it printed."""

    def python(*arguments, **options):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return python
