"""The CPU's team of threads."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nbmlp.backends.cpu import threads
from nbmlp.backends.cpu.workspace import CPUWorkspace
from tests.backends.driving import Trial
from tests.graph import steps

pytestmark = pytest.mark.usefixtures("guarded_memory", "eager_threads")

WIDTHS = 37, 131, 67, 5


def run(trial, dtype, n_jobs):
    with contextlib.closing(CPUWorkspace(dtype, trial.step.graph.sizes, n_jobs)) as workspace:
        return trial.run(workspace)


def helpers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("nbmlp")]


@pytest.mark.parametrize("kind", steps.STEPS)
def test_results_do_not_depend_on_the_thread_count(kind, dtype):
    trial = Trial(kind(WIDTHS, sparse=kind in (steps.Adversarial, steps.RowLasso)), 53, 120)
    alone = run(trial, dtype, 1)
    for n_jobs in range(2, 8):
        steps.assert_same_step(run(trial, dtype, n_jobs), alone, 0)


def test_helpers_that_never_start_are_not_waited_for(monkeypatch):
    trial, submitted = Trial(steps.BatchNorm(WIDTHS), 53, 120), []
    monkeypatch.setattr(ThreadPoolExecutor, "submit", lambda *args: submitted.append(args[1:]))
    result = run(trial, np.float32, 5)
    assert len(submitted) >= 4
    for function, *args in submitted:  # one that wakes after the workspace has gone does nothing
        function(*args)
    steps.assert_same_step(result, run(trial, np.float32, 1), 0)


def test_a_system_that_refuses_threads_only_costs_time(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    trial = Trial(steps.Plain(WIDTHS), 53, 120)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    steps.assert_same_step(run(trial, np.float32, 3), run(trial, np.float32, 1), 0)


def test_no_thread_outlives_the_workspace():
    trial = Trial(steps.Plain(WIDTHS), 53, 120)
    workspace = CPUWorkspace(np.float32, trial.step.graph.sizes, 4)
    trial.run(workspace)
    assert helpers()
    workspace.close()
    assert not helpers()


@pytest.mark.parametrize(
    ("n_jobs", "omp", "expected"),
    [(None, "", 8), (-2, "", 7), (-20, "", 1), (99, "", 8), (None, "3,2", 3), (5, "2", 5)],
)
def test_thread_limit(monkeypatch, n_jobs, omp, expected):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    assert threads.thread_limit(n_jobs) == expected
