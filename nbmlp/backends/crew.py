"""Fits that run side by side, each in a thread of its own, and what they have in common."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any


class Crew:
    """The back ends find a thread's crew, if it has one, in `CREW`.

    Parameters
    ----------
    n_fits : int
        The fits in all.
    n_threads : int
        How many of them run at a time.
    n_cores : int
        The cores that those divide among themselves.

    Attributes
    ----------
    tables : list
        The data that several fits read, of which a GPU needs only one copy.
    """

    def __init__(self, n_fits: int, n_threads: int, n_cores: int) -> None:
        self.n_unfinished, self.n_threads, self.n_cores = n_fits, n_threads, n_cores
        self.tables: list[Any] = []
        self._lock, self._cleanup = threading.Lock(), contextlib.ExitStack()
        self._shared: dict[object, Any] = {}

    def cores_each(self) -> int:
        """Give the last fits the cores of those that have ended."""
        return max(1, self.n_cores // max(1, min(self.n_unfinished, self.n_threads)))

    def finish_one(self) -> None:
        with self._lock:
            self.n_unfinished -= 1

    def shared(self, key: object, make: Callable[[], Any]) -> Any:
        """Return the crew's one resource of that key, which is closed with the crew."""
        with self._lock:
            if key not in self._shared:
                self._shared[key] = self._cleanup.enter_context(contextlib.closing(make()))
            return self._shared[key]

    def close(self) -> None:
        self._cleanup.close()


CREW: ContextVar[Crew | None] = ContextVar("crew", default=None)


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """Leave the crew, for work that must not wait for the other fits."""
    token = CREW.set(None)
    try:
        yield
    finally:
        CREW.reset(token)
