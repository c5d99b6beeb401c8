import json

import pytest

from benchmarks import command, startup
from benchmarks.peers import PEERS, Peer
from nbmlp.benchmark import timing

QUICK = "--shapes 5,4,3:8 --dtypes float32 --steps-per-epoch 3 --epochs 2 --repeats 1 --no-startup"


@pytest.fixture
def run_suite(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "PAUSE_SECONDS", 0)

    def run(options):
        status = command.main([*f"{QUICK} {options}".split(), "--output", str(tmp_path)])
        return status, json.loads((tmp_path / "results.json").read_text())

    return run


def test_suite_times_installed_peers_and_names_the_rest(run_suite, monkeypatch, capsys):
    monkeypatch.setitem(PEERS, "jax", Peer("absent:fit", ("not_a_real_package",)))
    monkeypatch.setattr(command, "find_spec", lambda name: None)
    status, record = run_suite("--peers scikit-learn jax")
    assert status == 0
    assert list(record["races"]["float32"]["5,4,3:8"]["contestants"]) == ["nbmlp", "scikit-learn"]
    output = capsys.readouterr().out
    assert "Skipping jax (not installed: not_a_real_package)" in output
    assert "Skipping the plot (not installed: matplotlib)" in output


def test_suite_reports_a_broken_peer(run_suite, monkeypatch, capsys):
    monkeypatch.setitem(PEERS, "jax", Peer("not_a_real_package:fit"))
    status, record = run_suite("--peers jax")
    assert status == 1
    assert "error: jax failed on 5,4,3:8 in float32: ModuleNotFound" in capsys.readouterr().err
    assert list(record["races"]["float32"]["5,4,3:8"]["contestants"]) == ["nbmlp"]


def test_startup_runs_every_case_and_leaves_the_users_cache_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("NBMLP_CACHE_DIR", str(tmp_path / "cache"))
    seconds = startup.time_startup(threads=1, repeats=1)
    assert {name: len(times) for name, times in seconds.items()} == dict.fromkeys(
        startup.MODULES, 1
    )
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--shapes huge", "expected small, default"),
        ("--shapes 5,4,3:", "positive whole number"),
        ("--shapes 5,4,1", "number of classes"),
        ("--peers keras", "invalid choice"),
    ],
)
def test_bad_option_is_explained(run_suite, capsys, options, message):
    with pytest.raises(SystemExit, match="2"):
        run_suite(options)
    assert message in capsys.readouterr().err.splitlines()[-1]
