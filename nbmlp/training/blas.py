"""Keeping BLAS to one thread in a full-batch solver, and while a loss finds its starting bias.

Those operations are too short to gain from threads, which then spin on the cores that the kernels
need, whatever `n_jobs` says.
"""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)
_lock = threading.Lock()
# Each user's thread and limit. A limit is the whole process's, so concurrent fits share the first.
_users: list[tuple[int, Any]] = []


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    with _lock:
        limit = _users[0][1] if _users else _controller().limit(limits=1, user_api="blas")
        _users.append(user := (threading.get_ident(), limit))
    try:
        yield
    finally:
        with _lock:
            _leave(user)


def _leave(user: tuple[int, Any]) -> None:
    _users.remove(user)
    if not _users:
        user[1].restore_original_limits()


def _forget_other_threads() -> None:
    """Lift the limits of fits that a forked child will never finish."""
    _lock.release()
    for user in [user for user in _users if user[0] != threading.get_ident()]:
        _leave(user)


if sys.platform != "win32":
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_other_threads
    )
