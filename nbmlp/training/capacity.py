"""Refusing a network that cannot fit in memory, before the system ends the process for it."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from nbmlp.network.description import Network
from nbmlp.training.options import Data, Options

_OWN_CGROUPS = Path("/proc/self/cgroup")  # lines of "number:controllers:/path"
_CGROUP_MOUNT = Path("/sys/fs/cgroup")
# By controller, which also names a folder in the mount. Version 2 of cgroups names none.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
_FULL_BATCH_VECTORS = {"lbfgs": 25}  # SciPy's ten pairs of corrections, and five more
_FEWEST_BLOCK_ROWS = 200


@functools.cache
def memory_limit() -> float:
    """Find the bytes that the machine and this process's cgroups allow; infinity if unknown."""
    limits = [math.inf]
    with contextlib.suppress(OSError):  # Linux without /proc
        limits.append(psutil.virtual_memory().total)
    for path in _cgroup_limit_files():
        with contextlib.suppress(OSError, ValueError):  # "max" is no limit
            limits.append(int(path.read_text()))
    return min(limit for limit in limits if limit > 0)


def _cgroup_limit_files() -> Iterator[Path]:
    """Yield where this process's cgroup and each of its ancestors would keep a memory limit.

    Slurm limits a job, and runs its tasks some levels below. A container may have its own group
    mounted as the root while /proc gives the host's path, so not all of these files exist.
    """
    own = {}
    with contextlib.suppress(OSError, ValueError):
        for line in os.fsdecode(_OWN_CGROUPS.read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            own.update(dict.fromkeys(controllers.split(","), path))
    for controller, name in _LIMIT_FILES.items():
        group = PurePosixPath(own.get(controller, "").lstrip("/"))
        if ".." not in group.parts:  # a group outside this cgroup namespace is not mounted
            for enclosing in (group, *group.parents):
                yield _CGROUP_MOUNT / controller / enclosing / name


def check_fits(network: Network, data: Data, options: Options) -> None:
    """Raise MemoryError if training needs more than there is. The estimate errs on the low side."""
    n_weights = network.n_weights
    needed = 8 * n_weights  # the starting values, in float64
    if options.placement.gpu is None:  # a device refuses its own share as it is allocated
        n_outputs = _rows_at_once(network, len(data.y), options) * sum(network.widths[1:])
        needed += data.y.itemsize * (n_weights + _n_moments(network, options) + n_outputs)
    needed += 8 * n_weights * _FULL_BATCH_VECTORS.get(options.solver, 0)
    if needed > memory_limit():
        raise MemoryError(
            f"A network with layer sizes {network.widths} has {n_weights:,} parameters, and "
            f"training it takes at least {needed / 2**30:,.1f} GiB of memory, but the limit here "
            f"is {memory_limit() / 2**30:,.1f} GiB. Use smaller hidden_layer_sizes, fewer "
            "features, or float32."
        )


def _n_moments(network: Network, options: Options) -> int:
    """Count the numbers in the optimizer's arrays, or in a full-batch solver's gradient."""
    if options.rule is None:
        return network.n_weights
    sizes = {p.name: math.prod(network.shape_of(p)) for p in network.parameters}
    return sum(sizes[name] for name in options.rule.moments.values())


def _rows_at_once(network: Network, n_samples: int, options: Options) -> int:
    """Count the rows whose layers are held together. Most large batches are taken in blocks."""
    if options.rule is None:
        return min(n_samples, _FEWEST_BLOCK_ROWS)
    n_rows = min(n_samples, options.rows_per_batch)
    return n_rows if network.couples_rows else min(n_rows, _FEWEST_BLOCK_ROWS)
