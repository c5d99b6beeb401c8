"""Keeping BLAS to one thread in a full-batch solver, and while a loss finds its starting bias.

Those operations are too short to gain from threads, which then spin on the cores that the kernels
need, whatever `n_jobs` says.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)
_lock = threading.Lock()
_limits: list[Any] = []  # the limit is the whole process's, so concurrent fits share the first


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    with _lock:
        _limits.append(_limits[0] if _limits else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            limit = _limits.pop()
            if not _limits:
                limit.restore_original_limits()
