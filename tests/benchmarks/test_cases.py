"""The benchmarks of the other interfaces."""

import json

import numpy as np
import pytest

from benchmarks import command
from benchmarks.cases import peak, run, work
from nbmlp.benchmark.job import Shape


def test_the_command_times_the_chosen_cases_and_names_those_without_data(tmp_path, capsys):
    places = [f"--data={tmp_path}", f"--output={tmp_path}"]
    options = "--shapes --cases partial_fit sparse --repeats 1 --no-startup --peers scikit-learn"
    assert command.main([*places, *options.split()]) == 0
    times = json.loads((tmp_path / "results.json").read_text())["case_seconds"]
    assert {title: list(own) for title, own in times.items()} == {
        "partial_fit, 32 rows": ["nbmlp", "scikit-learn"],
        "partial_fit, 32 sparse rows": ["nbmlp", "scikit-learn"],
    }
    assert "Skipping an epoch of TF-IDF (not found" in capsys.readouterr().out


def test_cold_turns_share_no_process_or_cache_and_warm_turns_do(tmp_path, monkeypatch):
    (tmp_path / "counting.py").write_text(
        "import os, pathlib\n"
        "calls = []\n"
        "def seconds(function, library, folder):\n"
        "    cache = pathlib.Path(os.environ['NBMLP_CACHE_DIR'])\n"
        "    calls.append(library)\n"
        "    was_cached = (cache / library).exists()\n"
        "    (cache / library).touch()\n"
        "    return len(calls) + 10 * was_cached\n"
    )
    (tmp_path / "fashion-mnist").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NBMLP_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(run, "_WORK", "counting:seconds")
    monkeypatch.setattr(run, "PAUSE_SECONDS", 0)
    cases = [
        case._replace(peers=()) for case in run.list_cases(tmp_path) if case.group == "fashion"
    ]
    assert run.time_cases(cases, threads=1, repeats=2, skipped=[], failures=[]) == {
        "Fashion-MNIST to 88%, all cold": {"nbmlp": 1},
        "Fashion-MNIST to 88%, all warm": {"nbmlp": 12.5},
    }


def test_a_ratio_is_the_peers_time_over_ours():
    table = run.format_cases({"work": {"nbmlp": 2e-6, "peer": 5e-6}, "more": {"nbmlp": 1e-6}})
    assert [line.split() for line in table.splitlines()[2:]] == [
        ["work", "2.0", "2.50x"],
        ["more", "1.0", "-"],
    ]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_onnx_runtime_does_the_same_work():
    X = np.random.default_rng(0).normal(size=(30, 4)).astype("f")
    model = work._classifier("scikit-learn", max_iter=2).fit(X, np.arange(30) % 3)
    np.testing.assert_allclose(work._in_onnxruntime(model, X)()[0], model.predict_proba(X), 1e-4)


def test_the_first_layer_needs_no_gradient_of_its_input():
    assert peak.multiply_adds(Shape((5, 4, 3), 10, 1, 1)) == 10 * (2 * 20 + 3 * 12)
