"""A contestant's own process: both ends of the pipe, and the environment it runs in."""

import contextlib
import os
import pickle
import pkgutil
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from nbmlp.backends.interface import DeviceError
from nbmlp.benchmark.job import Job

# Each library sizes its pool from one of these when it loads. XLA, under JAX, reads PJRT_NPROC.
_THREAD_LIMITS = (
    "BLIS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "PJRT_NPROC",
    "VECLIB_MAXIMUM_THREADS",
)
# These override OpenBLAS's detection of the processor, which would handicap scikit-learn.
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
# Contestants share the GPU, and JAX would otherwise take most of its memory when it starts.
_SHARED_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_EXIT_SECONDS = 3


class ContestantError(Exception):
    """A contestant raised an exception, or its process died. The message is one line."""


class ContestantDeviceError(ContestantError):
    """A contestant raised `DeviceError`: it cannot use the job's device."""


class Fit(NamedTuple):
    """The wall time, processor time over all threads, and last epoch's loss of one fit."""

    seconds: float
    cpu_seconds: float
    loss: float


def run_python(code: str, threads: int, **variables: str) -> subprocess.Popen[bytes]:
    """Start an interpreter that runs `code` on at most `threads` threads.

    It finds the same modules as this process and has `variables` in its environment. Its standard
    input and output are pipes.
    """
    environment = {name: value for name, value in os.environ.items() if name not in BLAS_OVERRIDES}
    environment |= dict.fromkeys(_THREAD_LIMITS, str(threads)) | _SHARED_GPU
    environment |= {"PYTHONPATH": os.pathsep.join(sys.path), **variables}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        process_group=0 if os.name == "posix" else None,  # Keeps Ctrl-C for the parent to handle.
    )


class Worker:
    """A process that runs one contestant's fits on request.

    The process starts at the first request, and again after a failure.

    Parameters
    ----------
    contestant : str
        The ``"module:function"`` that does the fitting.
    threads : int
        The most threads that the contestant may compute on.
    variables : mapping
        More variables for its environment.
    """

    def __init__(self, contestant: str, threads: int, variables: Mapping[str, str] = {}) -> None:
        self._variables = variables
        self._contestant = contestant
        self._threads, self._is_idle = threads, False
        self._process: subprocess.Popen[bytes] | None = None

    def fit(self, job: Job) -> Fit:
        """Time one fit, or raise `ContestantError`."""
        return self._request(f"{__name__}:_time_fit", self._contestant, job)

    def call(self, *arguments: Any) -> Any:
        """Return what the contestant's function does, or raise `ContestantError`."""
        return self._request(self._contestant, *arguments)

    def _request(self, function: str, *arguments: Any) -> Any:
        if self._process is None:
            code = f"from {__name__} import serve; serve()"
            self._process = run_python(code, self._threads, **self._variables)
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        self._is_idle = False
        try:
            pickle.dump((function, arguments), process.stdin)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except (EOFError, OSError):
            reply = ContestantError(f"its process died with exit status {process.wait()}")
        if isinstance(reply, ContestantError):
            self.close()
            raise reply
        self._is_idle = True
        return reply

    def close(self) -> None:
        """End the process, even in the middle of a fit."""
        if self._process is not None:
            with contextlib.suppress(BrokenPipeError), self._process as process:
                if self._is_idle:  # so that it ends any processes of its own
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.communicate(timeout=_EXIT_SECONDS)
                process.kill()
            self._process = None


def serve() -> None:
    """Answer each request on standard input with a result or an error, until it closes."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A plugin's print must not enter a reply.
    with replies, contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            function, arguments = pickle.load(sys.stdin.buffer)
            try:
                reply = pkgutil.resolve_name(function)(*arguments)
            except DeviceError as error:
                reply = ContestantDeviceError(_one_line(str(error)))
            except Exception as error:
                reply = ContestantError(_one_line(f"{type(error).__name__}: {error}"))
            pickle.dump(reply, replies)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _time_fit(contestant: str, job: Job) -> Fit:
    fit = pkgutil.resolve_name(contestant)
    X, y = job.make_data()
    start, cpu_start = time.perf_counter(), time.process_time()
    losses = fit(job, X, y)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    if len(losses) != job.shape.epochs:
        raise RuntimeError(f"it ran {len(losses)} epochs of {job.shape.epochs}")
    return Fit(seconds, cpu_seconds, float(losses[-1]))
