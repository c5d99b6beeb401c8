"""The forward pass: for any number of rows, any form of X, and weights as users hold them."""

import contextlib
import functools
import math
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nbmlp.backends.cpu import direct
from nbmlp.backends.cpu.threads import thread_limit
from nbmlp.backends.cuda.arrays import DeviceArray
from nbmlp.backends.placement import Placement
from nbmlp.graph.calls import Plan
from nbmlp.network.description import Formulas, Network
from nbmlp.network.weights import checked_weights, held_shape
from nbmlp.registry import catalogue
from nbmlp.training import device_input, narrowing
from nbmlp.training.outputs import PAIR, output_plan
from nbmlp.training.tables import as_table, cast, check_finite

# What to compute: the names of some outputs, or a function that makes the plan for a sparse or a
# dense X. Such a plan may read further tables.
Request = tuple[str, ...] | Callable[[Formulas, bool], Plan]
Results = list[NDArray[Any]]

_AT_ONCE = 2**21  # elements of X, which bounds the copy if it has another type or order
_NARROW = 256  # units in all, of which two blocks fit a core's second-level cache
_MOST_KEPT = 2**20  # numbers in a workspace that waits for another call
# A small call holds the GIL, and has one thread. So many rows cost less than copying the weights.
_SMALL_WORK, _SMALL_ROWS, _SMALL_BLOCK = 2**23, (128, 1024), 48
_PROBABILITIES = ("prediction",), ("both_probabilities",)


class Predictor:
    """Runs one network. It keeps a workspace for each kind of call, and never keeps the weights."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._n_small = int(np.clip(_SMALL_WORK // network.n_weights, *_SMALL_ROWS))
        self._is_doubtful = network.task != "regression" and network.has_link
        self._idle: dict[tuple[Any, ...], list[_Pass]] = defaultdict(list)
        self._narrowable: dict[Request, narrowing.Matrices] = {}
        if network.masks:  # which are as large as the weights, and must not outlive the model
            weakref.finalize(self, _idle_for_many_rows.cache_clear)

    def run(
        self,
        request: Request,
        tables: Sequence[Any],
        arrays: Sequence[Any],
        dtype: np.dtype[Any],
        placement: Placement,
        reader: str | None = None,
    ) -> Results:
        """Compute a request for X, which is the first of `tables` and is checked but for NaN.

        `arrays` are the weights, in the order of the network's `groups`. An error in X names the
        `reader`.
        """
        X, is_sparse = tables[0], False
        if type(X) is not np.ndarray and sparse.issparse(X):
            if request not in self._narrowable:
                plan = _plan(self.network, request, is_sparse=True)
                self._narrowable[request] = narrowing.matrices_of(self.network, plan)
            X, arrays = narrowing.narrowed(X, arrays, self._narrowable[request])
            tables, is_sparse = (X, *tables[1:]), sparse.issparse(X)
        n_rows, n_features = X.shape
        kind = request, n_features, is_sparse, dtype, placement
        if placement.gpu is not None:  # whose workspaces cannot reopen, but park their memory
            idle, most_rows = [], _power_of_two(n_rows)
        elif n_rows <= self._n_small and not is_sparse:
            idle, most_rows = self._idle[kind], 0
        else:
            most_rows = min(_power_of_two(n_rows), 2**14)
            idle = _idle_for_many_rows(self.network, kind, most_rows)
        try:
            forward = idle.pop()
        except IndexError:
            forward = _Pass(self.network, *kind, most_rows or self._n_small, not most_rows)
        results = forward.run(n_rows, tables, arrays, reader)
        if forward.is_worth_keeping:
            idle.append(forward)
        if self._is_doubtful and request in _PROBABILITIES:
            _check_probabilities(*results)
        return results


@functools.lru_cache(maxsize=8)
def _idle_for_many_rows(network: Network, kind: tuple[Any, ...], n_rows: int) -> list["_Pass"]:
    """Hold the larger workspaces for all predictors, or an ensemble would keep hundreds."""
    return []


def _power_of_two(n: int) -> int:
    return 1 << (n - 1).bit_length()


def _plan(network: Network, request: Request, is_sparse: bool, tally: str = "") -> Plan:
    load_scalars(network)
    if callable(request):
        return request(network.formulas, is_sparse)
    return output_plan(network.formulas, request, is_sparse, tally)


def load_scalars(network: Network) -> None:
    """Import the plugins, if a network calls scalar functions that one of them may define."""
    if network.has_scalars:
        catalogue()


class _Pass:
    """A request's plan in a workspace. A small call goes to one kernel, with no copy of weights."""

    def __init__(
        self,
        network: Network,
        request: Request,
        n_features: int,
        is_sparse: bool,
        dtype: np.dtype[Any],
        placement: Placement,
        most_rows: int,
        is_small: bool,
    ) -> None:
        self._request, self._dtype, self._placement = request, dtype, placement
        self._network = network = narrowing.with_features(network, n_features)
        # Kernels check many rows as they read them. The others are checked beforehand, as any are
        # for a user's scalar function, which might never return from NaN.
        self._checks_input = not (is_small or is_sparse or callable(request) or network.has_scalars)
        plan = _plan(network, request, is_sparse, tally="input" if self._checks_input else "")
        sizes = network.sizes | {PAIR: 2}
        read = {name: sizes[axis] for name, op, axis in plan.tables if op != "emit"}
        written = {name: sizes[axis] for name, op, axis in plan.tables if op == "emit"}
        self._read = sorted(read, key=lambda name: name != "X")
        self._written = {
            name: written[name] for name in (written if callable(request) else request)
        }
        self._widths = tuple(self._written.values())
        is_small = is_small and direct.can_run(plan)
        self._workspace = placement.open(dtype, sizes)
        block_rows = min(self._block_rows(is_small), most_rows)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._workspace.close)
            self._routine = self._workspace.load(plan, block_rows)
            self._workspace.write(network.values)
            on_failure.pop_all()
        self.is_worth_keeping = is_small or block_rows * sum(network.widths) < _MOST_KEPT
        self._direct = None
        if is_small:
            slots = [direct.Slot(name, (direct.ROWS, read[name])) for name in self._read]
            slots += [direct.Slot(k, (direct.ROWS, n), True) for k, n in self._written.items()]
            slots += [direct.Slot(p.name, held_shape(network, p)) for p in network.listed]
            self._direct = direct.Direct(self._routine, slots, most_rows)

    def _block_rows(self, is_small: bool) -> int:
        n_units, placement = sum(self._network.widths), self._placement
        if is_small:
            return max(1, min(_SMALL_BLOCK, _MOST_KEPT // n_units))
        if placement.gpu is None and n_units <= _NARROW:  # threads would mostly wait on fewer
            return 2 * thread_limit(placement.n_jobs) * self._workspace.block_rows
        return self._workspace.block_rows

    def run(
        self, n_rows: int, tables: Sequence[Any], arrays: Sequence[Any], reader: str | None
    ) -> Results:
        dtype, results = self._dtype, []
        for width in self._widths:
            results.append(np.empty((n_rows, width), dtype))
        if self._direct:
            if self._direct.run((*tables, *results, *arrays)):
                return results
            if self._direct.run((*cast(tables, dtype), *results, *cast(arrays, dtype))):
                return results
            self._direct.detach()  # what follows will word the error, if there is one
        self.is_worth_keeping &= self._network.n_weights < _MOST_KEPT
        with contextlib.closing(self._workspace):
            self._workspace.write(checked_weights(self._network, arrays, dtype))
            self._run_in_blocks(tables, results, reader)
        if not callable(self._request):
            for name, result in zip(self._written, results, strict=True):
                _check_result(result, name == "decision" and self._network.task != "regression")
        return results

    def _run_in_blocks(self, tables: Sequence[Any], results: Results, reader: str | None) -> None:
        X, workspace, dtype = tables[0], self._workspace, self._dtype
        n_rows = at_once = X.shape[0]
        if isinstance(X, np.ndarray):
            is_ready = self._placement.gpu is None and X.dtype == dtype and X.flags.c_contiguous
            n_counted = min(X.shape[1], 8) if is_ready else X.shape[1]  # a ready X is not copied
            at_once = max(workspace.block_rows, _AT_ONCE // n_counted)
        for start in range(0, n_rows, at_once):
            rows = slice(start, start + at_once)
            blocks = [as_table(t if at_once >= n_rows else t[rows], dtype) for t in tables]
            if not self._checks_input:
                self._check_input(blocks[0], reader)
            for name, block in zip(self._read, blocks, strict=True):
                workspace.bind(name, block)
            for name, result in zip(self._written, results, strict=True):
                workspace.bind(name, result[rows])
            self._routine.run(np.arange(blocks[0].shape[0]))
            if self._routine.take_tally():
                self._check_input(blocks[0], reader)

    def _check_input(self, X: Any, reader: str | None) -> None:
        if isinstance(X, DeviceArray):
            device_input.checked(X, self._dtype, self._placement)
        else:
            check_finite(X.data[:, None] if sparse.issparse(X) else X, self._dtype, reader)


def _check_result(result: NDArray[Any], is_class: bool) -> None:
    # An undecided class shows as infinity. One reduction finds either without a mask of the result.
    top = result.max()
    if math.isnan(top) or (top == np.inf and is_class):
        raise ValueError(
            f"The network's output is NaN for some rows: X holds values too large for "
            f"{result.dtype}, or the activation or the loss's link is not defined there."
        )


def _check_probabilities(result: NDArray[Any]) -> None:
    if not (result.min() > -1e-5 and result.max() < 1 + 1e-5):  # a difference may round
        raise ValueError("The loss's link must give probabilities, but some are not in [0, 1].")
