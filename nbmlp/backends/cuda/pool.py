"""A stream with its memory and graphs, which repeated calls on a model use again."""

import functools
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from nbmlp.backends.cuda.interface import Device

_MOST_PARKED = 4
_MEMORY_SHARE = 1 / 32  # of the device's, in a pool that is parked
_MOST_KEPT = 32
_LARGEST_ROUNDED = 2**26  # bytes; smaller allocations are powers of two, so that they fit again

# Each pool, with a weak reference to the model that used it last. Their `pop` needs no lock, which
# the garbage collector could not safely wait for.
_parked: dict["Pool", weakref.ref[Any]] = {}


class Pool:
    """Opening a stream, allocating, and starting cuBLAS all take longer than a small call."""

    def __init__(self, device: Device) -> None:
        self.device, self.stream = device, device.open_stream()
        self._sizes: dict[int, int] = {}  # of every allocation, by its address
        self._spare: dict[int, list[int]] = defaultdict(list)  # addresses, by size
        self._kept: dict[Hashable, Any] = {}

    @classmethod
    def take(cls, device: Device) -> "Pool":
        """Take over a parked pool, whichever model left it, or else open one."""
        for pool in list(_parked):
            if pool.device is device and _parked.pop(pool, None) is not None:
                return pool
        return cls(device)

    def allocate(self, n_bytes: int) -> int:
        """Return the address of zeroed memory. Equal calls after each parking get equal answers."""
        size = 1 << (n_bytes - 1).bit_length() if n_bytes <= _LARGEST_ROUNDED else n_bytes
        if self._spare[size]:
            address = self._spare[size].pop()
            self.stream.clear(address, n_bytes)
        else:
            address = self.stream.allocate(size)
            self._sizes[address] = size
        return address

    def free(self, address: int) -> None:
        self.stream.free(address)
        del self._sizes[address]

    def keep(self, key: Hashable, make: Callable[[], Any]) -> Any:
        """Return something that is made once for each key, and lasts as long as the pool."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def park(self, model: object) -> None:
        """Wait for another call until the model is deleted. A large pool is closed now."""
        is_large = sum(self._sizes.values()) > _MEMORY_SHARE * self.device.n_bytes
        if is_large or len(self._kept) > _MOST_KEPT or len(_parked) >= _MOST_PARKED:
            self.close()
            return
        self._spare.clear()
        for address, size in reversed(self._sizes.items()):
            self._spare[size].append(address)
        _parked[self] = weakref.ref(model, functools.partial(_close_parked, self))

    def close(self) -> None:
        self.stream.close()


def _close_parked(pool: Pool, _: object) -> None:
    if _parked.pop(pool, None) is not None:
        pool.close()
