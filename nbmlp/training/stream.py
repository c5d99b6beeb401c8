"""A stream of `partial_fit` calls of one small size, on a workspace that stays open."""

import ctypes
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.cpu.direct import PER_STEP, ROWS, Direct, Link
from nbmlp.backends.cpu.workspace import CPURoutine
from nbmlp.backends.placement import Placement
from nbmlp.network.description import Network
from nbmlp.network.initialization import shape_of
from nbmlp.network.objective import PER_WEIGHT
from nbmlp.training.options import Data, Options, Progress
from nbmlp.training.schedules import restart_if_rate_changed
from nbmlp.training.shuffling import next_order
from nbmlp.training.stochastic import IncrementalTrainer
from nbmlp.training.validation import Validation

_CALLS_AHEAD = 256  # whose steps' scalars are computed together
_GENERATOR_BYTES = 625 * 4  # MT19937's words and its position


def can_stream(options: Options, progress: Progress) -> bool:
    """Tell whether a step's scalars depend on its number alone, and nothing is to be printed."""
    is_plain = type(progress["random_state"]._bit_generator) is np.random.MT19937
    is_steady = options.learning_rate == "constant" and not options.average
    return is_plain and is_steady and not options.verbose


class StreamTrainer(IncrementalTrainer):
    """Takes an epoch on each X that it is given, with the targets and any weights in `data`.

    Parameters
    ----------
    weights : list of Link
        The arrays in which the caller holds the parameters.
    """

    _routine: CPURoutine

    def __init__(
        self,
        network: Network,
        weights: Sequence[Link],
        progress: Progress,
        data: Data,
        options: Options,
    ) -> None:
        options = dataclasses.replace(options, placement=Placement(n_jobs=1))
        zeros = {name: np.zeros(()) for name in network["parameters"]}
        super().__init__(network, zeros, progress, data, options, Validation())
        self._prepare()
        starts = np.arange(0, self.n_rows, self._batch_size)
        self._sizes = np.minimum(self.n_rows - starts, float(self._batch_size))
        self._first = 0  # the step at which `_scalars` begins
        self._scalars: NDArray[Any] = np.empty(0)
        # This owns the memory, and `np.random.set_bit_generator` can take it from its RandomState.
        self._bits, self._seed = progress["random_state"]._bit_generator, progress["seed"]
        self._position = self._bits.ctypes.state_address

        moments = [Link(name, shape_of(network, name.partition("/")[2])) for name in self._moments]
        tables = [Link("X", (ROWS, data.X.shape[1])), Link("y", (ROWS, data.y.shape[1]))]
        scalars = Link(PER_STEP, (1 + len(self._supplied), len(starts)))
        results = [link._replace(is_output=True) for link in (*weights, *moments)]
        links = [*tables, scalars, *weights, *moments, *results]
        self._direct = Direct(self._routine, links, self.n_rows)
        self._shapes, self._n_weights = [link.shape for link in results], len(weights)

    def take(self, X: Any, weights: list[Any], progress: Progress) -> list[NDArray[Any]] | None:
        """Return new weights and set `progress`. If anything is amiss, change nothing."""
        is_same = progress["random_state"]._bit_generator is self._bits
        if not is_same or progress["seed"] != self._seed or len(X) != self.n_rows:
            return None
        self.progress = progress = progress.copy()
        restart_if_rate_changed(progress, self.options)
        dtype, moments = self.workspace.dtype, map(progress["moments"].__getitem__, self._moments)
        results = [np.empty(shape, dtype) for shape in self._shapes]
        scalars: Any = self._next_scalars()
        bookmark = ctypes.string_at(self._position, _GENERATOR_BYTES)  # `get_state` is slow
        if self.options.shuffle:
            self._direct.rows[:] = next_order(progress, self.n_rows, self.options.replacement)
        if self.data.sample_weight is not None or self._has_statistics:
            scalars = self._weighed(scalars)
        is_done = self._direct.run((X, self.data.y, scalars, *weights, *moments, *results))
        total = self._routine.take_tally()
        if not (is_done and math.isfinite(total)):
            ctypes.memmove(self._position, bookmark, _GENERATOR_BYTES)
            return None
        progress["moments"] = dict(zip(self._moments, results[self._n_weights :], strict=True))
        progress["n_steps"] += len(self._sizes)
        progress["n_samples_seen"] += self.n_rows
        progress["n_epochs"] += 1
        self.losses = []
        self._end_epoch(total / self.n_rows)
        return results[: self._n_weights]

    def _weighed(self, scalars: NDArray[Any]) -> NDArray[Any] | None:
        """Put in the batches' sums of weights. The kernel declines None, for a dropped batch."""
        sums = self._weigh(self._direct.rows)[1]
        if len(sums) < len(self._sizes):
            return None
        scalars = scalars.copy()
        scalars[1 + self._supplied.index(PER_WEIGHT)] = 1 / sums
        return scalars

    def _next_scalars(self) -> NDArray[Any]:
        """Give the next call's `PER_STEP` matrix, from a table that serves many calls."""
        call, rest = divmod(self.progress["n_steps"] - self._first, len(self._sizes))
        if rest or not 0 <= call < len(self._scalars):
            sizes = np.tile(self._sizes, _CALLS_AHEAD)
            table = np.array([sizes, *self._per_step(sizes, 0).values()], self.workspace.dtype)
            by_call = table.reshape(len(table), _CALLS_AHEAD, -1).swapaxes(0, 1)
            self._first, self._scalars, call = self.progress["n_steps"], by_call, 0
        return self._scalars[call]
