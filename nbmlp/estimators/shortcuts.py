"""Repeated small calls of `predict` and `partial_fit`, without the checks that they repeat.

The second such call on a model builds a shortcut. That gives the ordinary path's result to the
last bit, or declines and leaves the call to that path, which also words any error.
"""

import math
import operator
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_series, is_polars_series
from numpy.typing import NDArray

from nbmlp.backends.cpu import direct
from nbmlp.backends.cpu.direct import ROWS, Direct, Link
from nbmlp.backends.cpu.objects import has_known_layout
from nbmlp.backends.cpu.workspace import CPUWorkspace
from nbmlp.estimators import inputs, parameters, weights
from nbmlp.estimators.class_weights import weigh
from nbmlp.estimators.design import can_change_unseen, snapshot
from nbmlp.estimators.history import History
from nbmlp.graph.nodes import BATCH
from nbmlp.sklearn_private import CallbackTasks
from nbmlp.training.capacity import count_weights
from nbmlp.training.options import Data
from nbmlp.training.prediction import Output, has_own_probabilities
from nbmlp.training.stream import StreamTrainer, can_stream
from nbmlp.training.tables import as_weights

# A shortcut holds the GIL, and has one thread. These are multiply-adds in a forward pass, and rows.
_MOST_WORK, _MOST_ROWS, _BLOCK_ROWS = 2**23, 1024, 48
_FEW_ROWS = 128  # which cost less than copying the weights, however many those are
_MOST_KEPT = 2**22  # weights, of which a stream keeps copies between calls
_MISMATCHES = AttributeError, LookupError, TypeError, ValueError
_TRAINING = "partial_fit"
_has_gil = getattr(sys, "_is_gil_enabled", lambda: True)  # nothing else keeps callers apart

# By a model's id, since `predict` must leave its attributes alone; and then by the kind of call.
_shortcuts: dict[int, dict[str, Any]] = {}
_last_seen: dict[int, dict[str, object]] = {}


def _is_due(model: Any, kind: str, call: object) -> bool:
    """Note a call that took the ordinary path. Tell whether it repeats, and has no shortcut yet.

    One that a shortcut was built for, and that it declined, would only be declined again.
    """
    if (key := id(model)) not in _last_seen:
        _last_seen[key], _shortcuts[key] = {}, {}
        weakref.finalize(model, _forget, key)
    last, _last_seen[key][kind] = _last_seen[key].get(kind), call
    shortcut = _shortcuts[key].get(kind)
    return last == call and (shortcut is None or shortcut.call != call)


def drop(model: Any) -> None:
    """Begin again, after a change that comparing attributes might not show."""
    for table in _shortcuts, _last_seen:
        table.get(id(model), {}).clear()


def _forget(key: int) -> None:
    del _last_seen[key], _shortcuts[key]


def _most_rows(model: Any, X: Any) -> int:
    """Count the rows that a shortcut could take of arrays like the bare X, which may be none."""
    state = model._state
    dtype = parameters.explicit_dtype(model.dtype) or state["dtype"]
    if X is None or not (X.dtype == dtype == state["dtype"] and model.device == "cpu"):
        return 0
    if not (_has_gil() and has_known_layout()):
        return 0
    return min(max(_MOST_WORK // count_weights(state["network"]), _FEW_ROWS), _MOST_ROWS)


class _Shortcut:
    """Serves one kind of `call`, while a model keeps its network and the named attributes."""

    def __init__(self, model: Any, call: object, names: Sequence[str]) -> None:
        self.call = call
        self.network, self.dtype = model._state["network"], np.dtype(model._state["dtype"])
        self.read = operator.itemgetter("n_features_in_", *names)
        self.values = snapshot(self.read(vars(model)))
        groups = weights.groups(self.network)
        self.learned = [group for group in groups if group not in weights.ATTRIBUTES]
        self.links: list[Link] = []
        self.spans: dict[str, slice] = {}  # of each group, among the links
        for group in (*weights.ATTRIBUTES, *self.learned):
            start, members = len(self.links), groups[group]
            self.links += [Link(k, weights.attribute_shape(self.network, k)) for k in members]
            self.spans[group] = slice(start, len(self.links))

    def arrays(self, attributes: dict[str, Any]) -> list[Any]:
        """List the model's weights, or raise one of `_MISMATCHES`."""
        if (
            attributes["_state"]["network"] is not self.network
            or self.read(attributes) != self.values
        ):
            raise LookupError
        arrays = [*attributes["coefs_"], *attributes["intercepts_"]]
        for group in self.learned:
            arrays += attributes["learned_params_"][group]
        return arrays


class _Predictor(_Shortcut):
    """Computes one output, for up to `most_rows` rows."""

    def __init__(self, model: Any, call: object, output: Output, most_rows: int) -> None:
        super().__init__(model, call, ("device", "dtype", "precision"))
        workspace = CPUWorkspace(self.dtype, output.sizes, n_jobs=1)
        routine = workspace.load(output.plan, min(most_rows, _BLOCK_ROWS))
        workspace.write(self.network["values"])
        X = Link("X", (ROWS, self.network["widths"][0]))
        result = Link("result", (ROWS, output.width), is_output=True)
        self.direct = Direct(routine, [X, result, *self.links], most_rows)
        self.width, self.most_rows = output.width, most_rows


def predict(model: Any, X: Any, output: str) -> NDArray[Any] | None:
    """Compute one of the network's outputs, or decline."""
    try:
        shortcut, attributes = _shortcuts[id(model)][output], model.__dict__
        if type(X) is not np.ndarray or "feature_names_in_" in attributes:
            X = inputs.bare(model, X)
        if (n_rows := len(X)) <= shortcut.most_rows:
            result = np.empty((n_rows, shortcut.width), shortcut.dtype)
            if shortcut.direct.run((X, result, *shortcut.arrays(attributes))):
                return result
    except _MISMATCHES:
        pass
    return None


def note_prediction(model: Any, X: Any, name: str) -> None:
    """Learn from a prediction that took the ordinary path."""
    X = inputs.bare(model, X)
    network, most_rows = model._state["network"], _most_rows(model, X)
    if not most_rows or len(X) > most_rows or has_own_probabilities(network):
        return
    direct.kernel(X.dtype)  # now, so that no later call compiles
    call = id(network), X.dtype, id(model.dtype), model.precision
    if _is_due(model, name, call):
        output = Output.of(network, name, is_sparse=False, checks_input=False)
        # A formula may read `z.shape[0]`, which only the ordinary path supplies.
        if not any(buffer[:2] == ("size", BATCH) for buffer in output.plan.buffers):
            _shortcuts[id(model)][name] = _Predictor(model, call, output, most_rows)


def _bare_targets(y: Any) -> Any:
    """Return y as an array if it is one, or a series. Otherwise return None."""
    if type(y) is np.ndarray:
        return y
    return np.asarray(y) if is_pandas_series(y) or is_polars_series(y) else None


def _parameter_names(model: Any) -> list[str]:
    """List even the parameters that a subclass's constructor hides from `get_params`."""
    return [name for name in model._parameter_constraints if name in vars(model)]


class _Stream(_Shortcut):
    """Trains on batches of the shapes of the `given` X, y and sample weights."""

    def __init__(
        self, model: Any, call: object, given: tuple[Any, Any, Any], encode: Callable[..., None]
    ) -> None:
        super().__init__(model, call, _parameter_names(model))
        (X, y, sample_weight), progress = given, model._state["progress"]
        self.encode, self.y_shape, self.is_weighted = encode, y.shape, sample_weight is not None
        targets = np.empty((len(y), math.prod(y.shape[1:])), self.dtype)
        data = Data(np.empty(X.shape, self.dtype), targets, None)
        self.factors = model._class_factors(self.network["task"], data)
        if self.is_weighted or self.factors is not None:
            data = data._replace(sample_weight=np.ones(len(y), self.dtype))
        options = parameters.training_options(model, incremental=True)
        self.trainer = StreamTrainer(self.network, self.links, progress, data, options)

    def take(self, model: Any, X: Any, y: Any, sample_weight: Any, classes: Any) -> bool:
        attributes = model.__dict__
        arrays, trainer, state = self.arrays(attributes), self.trainer, attributes["_state"]
        if type(X) is not np.ndarray or "feature_names_in_" in attributes:
            X = inputs.bare(model, X)
        if (y := _bare_targets(y)).shape != self.y_shape or CallbackTasks.are_wanted(model):
            return False
        if (sample_weight is not None) != self.is_weighted:
            return False
        _, targets, row_weights = trainer.data
        self.encode(attributes, y, classes, targets)
        if row_weights is not None:
            checked = Data(X, targets, as_weights(sample_weight, targets))
            row_weights[:] = weigh(checked, self.factors).sample_weight
        history = History(attributes)
        if not (trained := trainer.take(X, arrays, state["progress"])):
            return False
        changes = history.after(trainer, is_final=True)
        changes["coefs_"] = trained[self.spans["coef"]]
        changes["intercepts_"] = trained[self.spans["intercept"]]
        changes["learned_params_"] = {group: trained[self.spans[group]] for group in self.learned}
        changes["_state"] = state | {"progress": trainer.progress}
        attributes.update(changes)
        return True


def partial_fit(model: Any, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> bool:
    """Train on some rows, or decline."""
    try:
        return bool(_shortcuts[id(model)][_TRAINING].take(model, X, y, sample_weight, classes))
    except _MISMATCHES:
        return False


def note_partial_fit(model: Any, X: Any, y: Any, sample_weight: Any) -> None:
    """Learn from rows that took the ordinary path."""
    state, X, y = model._state, inputs.bare(model, X), _bare_targets(y)
    if y is None or len(y) > _most_rows(model, X) or CallbackTasks.are_wanted(model):
        return
    direct.kernel(X.dtype)
    options = parameters.training_options(model, incremental=True)
    is_clipped = options.batch_size != "auto" and options.rows_per_batch > len(y)  # which warns
    if (
        is_clipped
        or count_weights(state["network"]) > _MOST_KEPT
        or model.connectivity is not None  # the ordinary path zeroes absent weights on each call
        or not can_stream(options, state["progress"])
        or can_change_unseen(state["traced_from"])
    ):
        return
    values = [getattr(model, name) for name in _parameter_names(model)]
    call = (
        id(state["network"]),
        X.dtype,
        y.shape,
        y.dtype.kind,
        sample_weight is None,
        *map(id, values),
    )
    if _is_due(model, _TRAINING, call) and (encode := model._quick_encoder(y)):
        _shortcuts[id(model)][_TRAINING] = _Stream(model, call, (X, y, sample_weight), encode)
