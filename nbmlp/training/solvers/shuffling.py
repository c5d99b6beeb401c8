"""The order in which each epoch visits the training rows."""

import threading
from typing import Any

import numpy as np

from nbmlp.backends.cpu.shuffling import shuffle
from nbmlp.training.options import Progress
from nbmlp.training.selection import Rows


def shuffled(
    previous: Rows | None, generator: np.random.RandomState, n_rows: int, replacement: bool
) -> Rows:
    """Draw the order that follows a `previous` one."""
    if replacement:
        return generator.randint(n_rows, size=n_rows, dtype=np.int64)
    if previous is None or len(previous) != n_rows:
        order = np.arange(n_rows, dtype=np.int64)
    else:
        order = previous.astype(np.int64)  # it is in use, or belongs to the previous model
    shuffle(order, generator)
    return order


class Shuffler:
    """Shuffles the previous epoch's order, as scikit-learn does, perhaps while that trains."""

    def __init__(self, progress: Progress, n_rows: int, replacement: bool = False) -> None:
        self._progress, self._n_rows, self._replacement = progress, n_rows, replacement
        self._lock = threading.Lock()
        self._ahead: Rows | None = None
        self._bookmark: Any = None

    def _draw(self) -> Rows:
        progress = self._progress
        return shuffled(
            progress["order"], progress["random_state"], self._n_rows, self._replacement
        )

    def next(self) -> Rows:
        """Return the next epoch's order."""
        with self._lock:
            order = self._ahead
            if order is None:
                order = self._draw()
            self._progress["order"] = None if self._replacement else order
            self._ahead = self._bookmark = None
        return order

    def look_ahead(self) -> None:
        """Draw that order now. Any thread may call this, any number of times."""
        with self._lock:
            if self._bookmark is None:
                self._bookmark = self._progress["random_state"].get_state(legacy=False)
                self._ahead = self._draw()

    def rewind(self, generator: np.random.RandomState) -> None:
        """Take back the draws of an order not yet used, in the generator or a copy of it."""
        if self._bookmark is not None:
            generator.set_state(self._bookmark)
