"""The order in which each epoch visits the training rows."""

from concurrent.futures import Future
from typing import Any

import numpy as np

from nbmlp.backends.interface import Workspace
from nbmlp.training.options import Progress
from nbmlp.training.validation import Rows

_WORTH_A_THREAD = 4096  # rows; fewer are shuffled before a thread has woken


class Shuffler:
    """Shuffles the previous epoch's order, as scikit-learn does, while that epoch is training."""

    def __init__(self, workspace: Workspace, progress: Progress, n_rows: int) -> None:
        self._workspace, self._progress, self._n_rows = workspace, progress, n_rows
        self._random_state = progress["random_state"]
        self._ahead: Future[Rows] | None = None
        self._bookmark: Any = None

    def next(self, is_last: bool) -> Rows:
        """Return the next order. Unless it `is_last`, begin on the one after."""
        order = self._ahead.result() if self._ahead else self._shuffled(self._progress["order"])
        self._progress["order"], self._ahead, self._bookmark = order, None, None
        if not is_last and self._n_rows >= _WORTH_A_THREAD:
            self._bookmark = self._random_state.get_state(legacy=False)
            self._ahead = self._workspace.in_background(lambda: self._shuffled(order))
        return order

    def rewind(self) -> None:
        """Take back the draws of an order that was not used, once the workspace is closed."""
        if self._bookmark is not None:
            self._random_state.set_state(self._bookmark)

    def _shuffled(self, previous: Rows | None) -> Rows:
        if previous is None or len(previous) != self._n_rows:
            order = np.arange(self._n_rows)
        else:
            order = previous.copy()  # it is in use, or belongs to the previous model
        self._random_state.shuffle(order)
        return order
