import pytest

import nbmlp
from nbmlp.cli import main

PLUGIN = """
    import numpy as np
    import nbmlp

    @nbmlp.hookimpl
    def nbmlp_activations():
        return {"naive": lambda z: np.log(1 + np.exp(z)), "tanh": np.sin}
"""


def test_plugins_lists_packages_settings_clashes_and_failures(install, capsys):
    install("mine", PLUGIN)
    install("broken", "import no_such_module")
    assert main(["plugins"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "activation snake nbmlp-snake frequency=1.0" in lines
    assert "regularizer dropout nbmlp rate=0.5" in lines
    assert any(line.startswith("activation tanh mine unusable") for line in lines)
    assert "package broken failed to load: ModuleNotFoundError" in lines[-1]


@pytest.mark.parametrize(
    ("name", "status", "text"),
    [
        ("snake", 0, "ok    activation, float32: values, derivatives, extreme inputs"),
        ("naive", 1, "FAIL  activation 'naive', activation, float64: the value is inf"),
        ("tanh", 1, "claimed by the packages nbmlp and mine"),
        ("snek", 2, "Did you mean 'snake'"),
    ],
)
def test_check(install, capsys, name, status, text):
    install("mine", PLUGIN)
    assert main(["check", name]) == status
    assert text in "".join(capsys.readouterr())


def test_info_runs_as_a_module(python, monkeypatch, tmp_path):
    monkeypatch.setenv("NBMLP_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    lines = [" ".join(line.split()) for line in python("-m", "nbmlp", "info").splitlines()]
    assert {f"nbmlp {nbmlp.__version__}", "threads 1", f"cache {tmp_path}"} <= set(lines)
    assert any(line.startswith("instruction set") for line in lines)
