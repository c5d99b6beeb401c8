"""The order in which each epoch visits the training rows."""

import threading
from typing import Any

import numpy as np

from nbmlp.backends.cpu.shuffling import shuffle
from nbmlp.training.options import Progress
from nbmlp.training.selection import Rows


class Shuffler:
    """Shuffles the previous epoch's order, as scikit-learn does, perhaps while that trains."""

    def __init__(self, progress: Progress, n_rows: int, replacement: bool = False) -> None:
        self._progress, self._n_rows, self._replacement = progress, n_rows, replacement
        self._lock = threading.Lock()
        self._ahead: Rows | None = None
        self._bookmark: Any = None

    def next(self) -> Rows:
        """Return the next epoch's order."""
        with self._lock:
            order = self._shuffled() if self._ahead is None else self._ahead
            self._progress["order"] = None if self._replacement else order
            self._ahead = self._bookmark = None
        return order

    def look_ahead(self) -> None:
        """Draw that order now. Any thread may call this, any number of times."""
        with self._lock:
            if self._bookmark is None:
                self._bookmark = self._progress["random_state"].get_state(legacy=False)
                self._ahead = self._shuffled()

    def rewind(self, generator: np.random.RandomState) -> None:
        """Take back the draws of an order not yet used, in the generator or a copy of it."""
        if self._bookmark is not None:
            generator.set_state(self._bookmark)

    def _shuffled(self) -> Rows:
        if self._replacement:
            return self._progress["random_state"].randint(
                self._n_rows, size=self._n_rows, dtype=np.int64
            )
        previous = self._progress["order"]
        if previous is None or len(previous) != self._n_rows:
            order = np.arange(self._n_rows, dtype=np.int64)
        else:
            order = previous.astype(np.int64)  # it is in use, or belongs to the previous model
        shuffle(order, self._progress["random_state"])
        return order
