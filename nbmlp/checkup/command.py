"""Running each stage in a process of its own, under a time limit, and printing the verdicts."""

import faulthandler
import os
import pickle
import platform
import signal
import sys
import tempfile
import textwrap
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nbmlp import DeviceError, __version__
from nbmlp.backends.cpu.threads import usable_cores
from nbmlp.benchmark.worker import run_python
from nbmlp.checkup import stages

TIME_LIMIT = 60  # seconds for each stage
_GRACE = 2  # seconds after the limit, in which a stage can still say where it is
_MOST_AT_ONCE = 8  # each process takes some hundreds of MiB on the GPU
_POLL = 0.1  # seconds
_MOST_LINES = 40  # of a stage's output


class Stage(NamedTuple):
    """A function of the device's name, and the value of ``NBMLP_CUDA_RUNNER`` to run it with."""

    name: str
    function: Callable[[str], str]
    runner: str = ""

    @property
    def title(self) -> str:
        return f"{self.name}, {self.runner}" if self.runner else self.name


class Outcome(NamedTuple):
    """`summary` is what a stage returned or why it failed, and `log` is all that it printed."""

    passed: bool
    summary: str
    log: str
    seconds: float


VERSIONS = Stage("versions", stages.versions)
GPU = Stage("GPU", stages.describe)
# The last three need earlier ones' kernels, and find them in the cache if they start after it.
COMPARISONS = [
    Stage("float32", partial(stages.dense, dtype="float32", predicts=True), "cooperative"),
    Stage("float32", partial(stages.dense, dtype="float32", predicts=False), "graph"),
    Stage("float64", partial(stages.dense, dtype="float64", predicts=False), "cooperative"),
    Stage("float64", partial(stages.dense, dtype="float64", predicts=True), "graph"),
    Stage("sparse input", partial(stages.sparse_input, predicts=True), "cooperative"),
    Stage("sparse input", partial(stages.sparse_input, predicts=False), "graph"),
    Stage("device arrays", stages.device_array, "cooperative"),
    Stage("shared launches", stages.shared_launches, "cooperative"),
    Stage("repeated calls", stages.repeated_calls, "graph"),
]
TIMINGS = [Stage("time of a step", stages.step_time, runner) for runner in ("cooperative", "graph")]


def run(device: str, time_limit: float = TIME_LIMIT) -> int:
    """Check a GPU, print the report, and return the exit status.

    This process never loads CUDA, so nothing that CUDA does can stop the report.
    """
    started, stopping = time.monotonic(), threading.Event()
    attempt = partial(_attempt, device=device, time_limit=time_limit, stopping=stopping)
    print(f"{'nbmlp':<16} {__version__}")
    print(f"{'Python':<16} {platform.python_version()}")
    print(f"{'system':<16} {platform.platform()}", flush=True)
    with ThreadPoolExecutor(min(usable_cores(), _MOST_AT_ONCE)) as pool:
        try:
            versions, gpu = pool.map(attempt, [VERSIONS, GPU])
            print(versions.summary + "\n" if versions.passed else _entry(VERSIONS, versions))
            if not _report(GPU, gpu):
                print(f"\nNothing was checked, because {device!r} cannot be used.")
                return 1
            outcomes = zip(COMPARISONS, pool.map(attempt, COMPARISONS), strict=True)
            failed = [stage for stage, outcome in outcomes if not _report(stage, outcome)]
        finally:
            stopping.set()  # after Ctrl-C, the pool would wait for every stage
    stopping.clear()
    for stage in TIMINGS:  # one at a time, so that the GPU is otherwise idle
        if any(other.runner == stage.runner for other in failed):
            print(f"{'skip':<5} {stage.title}")
        elif not _report(stage, attempt(stage)):
            failed.append(stage)
    n_failed = len(failed) + (not versions.passed)
    verdict = f"{n_failed} of the stages failed" if n_failed else "Every stage passed"
    print(f"\n{verdict}, in {time.monotonic() - started:.0f} s.")
    return 1 if n_failed else 0


def _report(stage: Stage, outcome: Outcome) -> bool:
    print(_entry(stage, outcome), flush=True)
    return outcome.passed


def _entry(stage: Stage, outcome: Outcome) -> str:
    """Give a stage's line, and below it the rest of its summary and of what it printed."""
    first, *rest = outcome.summary.split("\n")
    printed = outcome.log.splitlines()
    if len(printed) > _MOST_LINES:  # a crash names its place first, and a traceback last
        printed = [*printed[: _MOST_LINES // 2], "...", *printed[-_MOST_LINES // 2 :]]
    verdict = "ok" if outcome.passed else "FAIL"
    line = f"{verdict:<5} {stage.title:<29} {outcome.seconds:3.0f} s  {first}"
    return "\n".join([line, *(textwrap.indent(text, " " * 6) for text in rest + printed)])


def _attempt(stage: Stage, device: str, time_limit: float, stopping: threading.Event) -> Outcome:
    """Run a stage in a new process, and end that at the time limit or when `stopping` is set."""
    if stopping.is_set():
        return Outcome(False, "It was not started.", "", 0)
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="nbmlp-", ignore_cleanup_errors=True) as folder:
        log, reply = Path(folder, "log"), Path(folder, "reply")
        log.touch()
        Path(folder, "request").write_bytes(pickle.dumps(partial(stage.function, device)))
        code = f"from {__name__} import serve; serve({folder!r}, {time.time() + time_limit})"
        with run_python(code, 1, NBMLP_CUDA_RUNNER=stage.runner) as process:
            try:
                while process.poll() is None and time.monotonic() < started + time_limit + _GRACE:
                    if stopping.wait(_POLL):
                        break
            finally:
                process.kill()
        seconds = time.monotonic() - started
        if process.returncode == 0 and reply.exists():
            passed, summary = pickle.loads(reply.read_bytes())
        elif seconds >= time_limit:
            passed, summary = False, f"It did not finish in {time_limit:g} s."
        else:
            passed, summary = False, f"Its process {_ending(process.returncode)}."
        return Outcome(passed, summary, log.read_text(errors="replace"), seconds)


def _ending(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}"


def serve(folder: str, deadline: float) -> None:
    """Run the request in a folder, and leave a reply and a log there.

    After a crash or at the deadline, the log shows where each thread was, and the process ends.
    """
    with Path(folder, "log").open("wb") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    faulthandler.enable()
    faulthandler.dump_traceback_later(max(deadline - time.time(), _POLL), exit=True)
    try:
        reply = True, pickle.loads(Path(folder, "request").read_bytes())()
    except (DeviceError, stages.MismatchError) as error:
        reply = False, str(error)
    except Exception as error:
        traceback.print_exc()
        reply = False, f"It raised {type(error).__name__}."
    Path(folder, "reply").write_bytes(pickle.dumps(reply))
