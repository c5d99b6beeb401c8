"""How many threads this process may use."""

import functools
import os
import sys
import threading

import joblib

# Reading the cgroup files takes longer than a small fit.
_cpu_count = functools.cache(joblib.cpu_count)

_users: dict[int, int] = {}  # from each open workspace that wants helpers, to its thread
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_users.clear)


def usable_cores() -> int:
    """Count the cores, within the limits that containers set and that joblib gives its workers."""
    limits = [os.environ.get(name, "") for name in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS")]
    firsts = [limit.partition(",")[0].strip() for limit in limits]  # OpenMP allows a list
    return min([_cpu_count(), *(int(n) for n in firsts if n.isdecimal() and int(n) > 0)])


def worker_threads() -> int | None:
    """Count the threads of the Dask worker that runs this task, if one does."""
    if (module := sys.modules.get("distributed.worker")) is None:
        return None
    try:
        return int(module.get_worker().state.nthreads)
    except ValueError:
        return None


def thread_limit(n_jobs: int | None) -> int:
    """Read `n_jobs`: None and -1 are the usable cores, -2 is one fewer, and so on."""
    most = min(worker_threads() or _cpu_count(), _cpu_count())
    if n_jobs is not None and n_jobs > 0:
        return min(int(n_jobs), most)
    return max(1, min(usable_cores(), most) + 1 + int(n_jobs or -1))


def share_of_cores(user: object, n_cores: int) -> int:
    """Divide cores among the threads that want them. This one counts until `give_up_share`."""
    _users[id(user)] = threading.get_ident()
    return max(1, n_cores // len(set(_users.copy().values())))


def give_up_share(user: object) -> None:
    _users.pop(id(user), None)
