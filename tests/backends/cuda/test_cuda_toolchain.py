"""Assembling with a linker that is older than the compiler, and reporting what fails."""

import re
import sys
from importlib import metadata
from unittest import mock

import pytest

import nbmlp
from nbmlp import DeviceError
from nbmlp.backends import cuda
from nbmlp.backends.cuda import toolchain
from nbmlp.backends.cuda.device import is_simulated
from nbmlp.backends.interface import DeviceMemoryError

driver = pytest.importorskip("nbmlp.backends.cuda.driver")
nvjitlink = pytest.importorskip("cuda.bindings.nvjitlink")

PTX = ".version {}\n.target sm_75\n.address_size 64\n.visible .entry kernel() {{ {}; }}\n"
VERSIONS = r"\nVersions: numba \d.*numba-cuda \d.*NVVM 1\d\.\d.*nvJitLink 1\d\.\d"


@pytest.fixture
def compiler(monkeypatch, tmp_path):
    """Give the module, with an empty cache."""
    if is_simulated():
        pytest.skip("NUMBA_ENABLE_CUDASIM removes numba-cuda's compiler")
    monkeypatch.setenv("NBMLP_CACHE_DIR", str(tmp_path))
    return pytest.importorskip("nbmlp.backends.cuda.compiler")


@pytest.fixture
def build(compiler, monkeypatch):
    """Give a function that builds the kernel for a model with an activation, without a GPU."""
    monkeypatch.setattr("nbmlp.backends.cuda.device.is_simulated", lambda: True)
    monkeypatch.setenv("NBMLP_CUDA_RUNNER", "graph")

    class Built(Exception):
        pass

    def prepare(self, recipe):
        geometry = driver.geometry(recipe.dtype)
        raise Built(driver.binary(recipe._replace(geometry=geometry), (7, 5)))

    def build(activation="relu"):
        with pytest.raises(Built) as built:
            nbmlp.MLPRegressor(activation=activation, device="cuda").fit([[0], [1]], [0, 1])
        return built.value.args[0]

    monkeypatch.setattr("nbmlp.backends.cuda.simulator.SimulatedDevice.prepare", prepare)
    return build


def test_ptx_that_is_newer_than_the_linker_is_assembled():
    assert toolchain.assemble(PTX.format("99.9", "ret"), (7, 5)).startswith(b"\x7fELF")


@pytest.mark.parametrize("version", ["8.0", "99.9"])
def test_the_linkers_log_is_reported(build, compiler, monkeypatch, version):
    monkeypatch.setattr(compiler, "to_ptx", lambda *_: PTX.format(version, "frobnicate"))
    with pytest.raises(DeviceError, match=f"(?s)sm_75.*PTX_COMPILE.*frobnicate.*{VERSIONS}"):
        build()


def test_a_missing_linker_is_reported(build, compiler, monkeypatch):
    monkeypatch.setattr(compiler, "to_ptx", lambda *_: PTX.format("8.0", "ret"))
    monkeypatch.setattr(nvjitlink, "create", mock.Mock(side_effect=RuntimeError("no such library")))
    with pytest.raises(DeviceError, match=f"`cuda` extra.*\n.*no such library{VERSIONS}"):
        build()


@pytest.mark.parametrize("error", [ImportError, AttributeError, OSError])
def test_any_failure_to_import_the_compiler_is_reported(build, compiler, monkeypatch, error):
    class Finder:
        def find_spec(self, name, *arguments):
            if name == compiler.__name__:
                raise error("too old")

    monkeypatch.delitem(sys.modules, compiler.__name__)
    monkeypatch.delattr(cuda, "compiler")
    monkeypatch.setattr(sys, "meta_path", [Finder(), *sys.meta_path])
    with pytest.raises(DeviceError, match=f"{error.__name__}: too old{VERSIONS}"):
        build()


def looks_up(x):
    return vars(x)


def doubles(x):
    return 2 * x


def test_a_fault_in_a_users_function_names_it(build):
    with pytest.raises(nbmlp.FormulaError, match=r"toolchain.py, line \d+, in looks_up: Numba"):
        build(nbmlp.elementwise(doubles, looks_up))


@pytest.mark.parametrize(
    "broken", ["nbmlp.backends.cuda.compiler.to_ptx", "numba.cuda.compile_ptx"]
)
def test_a_users_function_is_not_blamed_for_the_compiler(build, monkeypatch, broken):
    monkeypatch.setattr(broken, mock.Mock(side_effect=RuntimeError("NVVM's log")))
    with pytest.raises(DeviceError, match=f"NVVM's log{VERSIONS}"):
        build(nbmlp.elementwise(doubles, doubles))


@pytest.mark.parametrize("name", ["numba-cuda", "NVVM", "nvJitLink"])
def test_another_compiler_does_not_use_the_cached_binary(build, compiler, monkeypatch, name):
    to_ptx = mock.Mock(return_value=PTX.format("8.0", "ret"))
    monkeypatch.setattr(compiler, "to_ptx", to_ptx)
    assert build() == build()
    assert to_ptx.call_count == 1
    monkeypatch.setitem(toolchain.compiler_versions(), name, "another")
    build()
    assert to_ptx.call_count == 2


def test_the_versions_are_found_without_numba(python):
    code = (
        "import sys; from nbmlp.backends.cuda import driver, toolchain;"
        "print(toolchain.versions()['NVVM'], 'numba' in sys.modules)"
    )
    assert re.fullmatch(r"1\d\.\d+\.\d+ False\n", python("-c", code))


def test_a_library_that_is_not_its_packages_shows_both(monkeypatch):
    monkeypatch.setattr(nvjitlink, "version", lambda: (12, 1))
    monkeypatch.setattr(metadata, "version", lambda name: "13.0.88")
    assert toolchain._library(toolchain._linker_release, "any") == "12.1 (package 13.0.88)"


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (DeviceError("NO_BINARY"), f"did not load.*\nNO_BINARY{VERSIONS}"),
        (DeviceMemoryError(), "^The GPU has"),
    ],
)
def test_a_binary_that_the_driver_refuses_is_reported(monkeypatch, error, message):
    gpu = mock.MagicMock(kernels={}, **{"call.side_effect": error})
    monkeypatch.setattr(driver, "binary", lambda recipe, capability: b"")
    with pytest.raises(type(error), match=message):
        driver.GPU.prepare(gpu, mock.Mock())
