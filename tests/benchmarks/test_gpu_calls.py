"""The benchmark of sparse input and small calls on a GPU."""

import functools

from benchmarks import gpu_calls
from nbmlp.benchmark.job import Shape


def test_the_command_prints_a_ratio_for_each_case(monkeypatch, capsys):
    cases = {
        "sparse": functools.partial(gpu_calls.sparse_fit, Shape((9, 3, 3), 4, 2, 2), 0.5),
        "predict": functools.partial(gpu_calls.repeated_call, "predict_proba", 1, 2),
        "train": functools.partial(gpu_calls.repeated_call, "partial_fit", 5, 2),
    }
    monkeypatch.setattr(gpu_calls, "CASES", cases)
    assert gpu_calls.main(["--device", "cpu", "--repeats", "1"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[0] for row in rows] == list(cases)
    assert all(float(row[-1].removesuffix("x")) > 0 for row in rows)


def test_a_missing_gpu_is_named(capsys):
    assert gpu_calls.main(["--device", "cuda:99"]) == 1
    assert "device" in capsys.readouterr().err
