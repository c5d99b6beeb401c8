"""``nbmlp check --device cuda``: its report, its time limit, and each of its stages."""

import os
import re
import signal
import threading
import time
from functools import partial

import numpy as np
import pytest

import nbmlp
from nbmlp.checkup import command, stages
from nbmlp.checkup.command import Stage
from nbmlp.cli import main
from tests.checkup import stand_ins

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's signals")
REAL_STAGES = [
    pytest.param(stage, id=stage.title) for stage in command.COMPARISONS + command.TIMINGS
]


@pytest.fixture
def check(monkeypatch, capsys):
    """Give a function that runs the command on stand-ins, and returns its status and report."""

    def check(comparisons, timings=()):
        monkeypatch.setattr(command, "VERSIONS", Stage("versions", stand_ins.succeed))
        monkeypatch.setattr(command, "GPU", Stage("GPU", stand_ins.succeed))
        monkeypatch.setattr(command, "COMPARISONS", comparisons)
        monkeypatch.setattr(command, "TIMINGS", timings)
        status = main(["check", "--device", "cuda:1"])
        return status, " ".join(re.sub(r"\d+ s\b", "", capsys.readouterr().out).split())

    return check


def test_each_stage_gets_the_device_and_its_own_runner(check, monkeypatch):
    monkeypatch.setenv("NBMLP_CUDA_RUNNER", "cooperative")
    status, report = check([], [Stage("step", stand_ins.succeed, "graph")])
    assert status == 0
    assert "ok GPU cuda:1 with no runner ok step, graph cuda:1 with graph Every stage" in report


@posix
def test_each_failure_is_named_and_the_later_stages_run(check):
    names = "crash", "differ", "refuse", "divide"
    status, report = check(
        [Stage(name, getattr(stand_ins, name), "graph") for name in names],
        [Stage("step", stand_ins.succeed, runner) for runner in ("graph", "cooperative")],
    )
    assert status == 1
    assert re.search(r"FAIL crash, graph .* signal 6 .* last words .* in crash", report)
    assert "FAIL differ, graph The losses differ. FAIL refuse, graph NVVM failed. Its log" in report
    assert re.search(r"FAIL divide, graph It raised ZeroDivisionError.* return 1 / 0", report)
    assert "skip step, graph ok step, cooperative" in report
    assert "4 of the stages failed" in report


def test_a_stage_that_hangs_says_where():
    def attempt(function, time_limit):
        return command._attempt(Stage("", function), "cuda", time_limit, threading.Event())

    time_limit = 2 * attempt(stand_ins.succeed, 60).seconds + 1  # starting up counts too
    outcome = attempt(stand_ins.hang, time_limit)
    assert not outcome.passed
    assert outcome.summary == f"It did not finish in {time_limit:g} s."
    assert re.search(r'stand_ins.py", line \d+ in hang', outcome.log)


@posix
def test_a_stage_that_cannot_end_itself_is_killed():
    outcome = command._attempt(Stage("", stand_ins.freeze), "cuda", 4, threading.Event())
    assert (outcome.passed, outcome.summary) == (False, "It did not finish in 4 s.")


@posix
def test_ctrl_c_ends_the_stages(check, tmp_path):
    stage = Stage("", partial(stand_ins.interrupt, record=tmp_path / "pid"))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    started = time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            check([stage])
    finally:
        signal.signal(signal.SIGINT, handler)
    assert time.monotonic() - started < command.TIME_LIMIT
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_without_a_gpu_the_report_has_the_versions_and_the_reason(capsys):
    assert main(["check", "--device", "cuda:99"]) == 1
    report = capsys.readouterr().out
    assert re.match(rf"nbmlp +{nbmlp.__version__}\nPython +3", report)
    for name in "numba-cuda", "cuda-bindings", "cuda-core", "NVVM", "nvJitLink", "cuBLAS", "driver":
        assert re.search(rf"^{name} +\S", report, re.M)
    assert re.search(r"^FAIL +GPU .*(device='cpu'|no device 'cuda:99')", report, re.M)
    assert report.endswith("Nothing was checked, because 'cuda:99' cannot be used.\n")


@pytest.fixture
def tiny(simulator, monkeypatch):
    monkeypatch.setattr(stages, "LAYERS", (3, 4, 3))
    monkeypatch.setattr(stages, "BATCH_SIZE", 4)
    monkeypatch.setattr(stages, "_TIMED_SECONDS", 0.01)


def run_here(stage, monkeypatch):
    monkeypatch.setenv("NBMLP_CUDA_RUNNER", stage.runner)
    summary = stage.function("cuda")
    assert re.match(r"differs from the CPU by \d|[\d.]+ us", summary)


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize("stage", REAL_STAGES)
def test_each_stage_passes_on_the_cuda_simulator(stage, monkeypatch):
    run_here(stage, monkeypatch)


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize("error", [0.01, np.nan])
@pytest.mark.parametrize("wrong", ["losses", "probabilities"])
def test_a_wrong_result_fails(wrong, error):
    X, y = stages._data("float32")
    model = stages._fit(stages._model("cpu", "float32"), X, y)
    probabilities = model.predict_proba(X)
    assert stages._difference(model, X, y, probabilities) == 0
    (model.loss_curve_ if wrong == "losses" else probabilities[-1])[-1] += error
    with pytest.raises(stages.MismatchError, match=f"The {wrong} differ from the CPU's"):
        stages._difference(model, X, y, probabilities)


@pytest.mark.gpu
@pytest.mark.parametrize("stage", REAL_STAGES)
def test_each_stage_passes_on_a_gpu(stage, monkeypatch):
    run_here(stage, monkeypatch)
