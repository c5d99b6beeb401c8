"""Tracing a part's functions, and holding their results to the contract."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from nbmlp.graph.broadcasting import describe, rename
from nbmlp.graph.nodes import BATCH, ONE, SCALAR, Graph, Node, Shape, ancestors
from nbmlp.graph.random import Random
from nbmlp.graph.symbols import Symbol, scalar
from nbmlp.graph.tracing import Entries, FormulaError, trace
from nbmlp.network.bound import Bound, n_extra_columns
from nbmlp.network.missing import find_missing, leave_out
from nbmlp.network.parameters import Parameter, Role, entry_name, name_of
from nbmlp.network.parts import Function, Loss
from nbmlp.network.settings import is_learned_vector

Symbols = dict[str, Any]  # trained values, by the name of the parameter


class Tracer:
    """Traces parts into one graph, and collects the parameters that they turn out to need.

    Attributes
    ----------
    parameters : dict
        Those that have been declared, by name.
    """

    def __init__(self, multiclass: bool = False, frozen: Collection[int] = ()) -> None:
        self.graph, self.multiclass, self.frozen = Graph(), multiclass, frozen
        self.rng = Random(self.graph)
        self.parameters: dict[str, Parameter] = {}
        self._numbers: dict[Bound[Any], int] = {}

    @property
    def starts(self) -> dict[str, float]:
        """The starting value of each parameter that is not drawn."""
        return {name: p.start for name, p in self.parameters.items() if p.start is not None}

    def declare(self, group: str, number: int, shape: Shape, role: Role, **rest: Any) -> Symbols:
        """Declare a `Parameter`, which by default belongs to the layer `number`."""
        name = entry_name(name_of(group, number), rest.get("entry"))
        rest = {"layer": number} | rest
        if rest["layer"] in self.frozen:
            rest["is_trained"] = False
        self.parameters[name] = Parameter(name, shape, role, group, **rest)
        return {name: Symbol(self.graph, self.graph.input(name, shape))}

    def learned(self, part: Bound[Any], axis: str, number: int, **rest: Any) -> Symbols:
        """Declare a part's learnable settings, for one of its uses."""
        made: Symbols = {}
        for setting, learnable in part.learnable.items():
            shape = (ONE, axis) if learnable.per == "unit" else SCALAR
            group = _group(part, setting)
            initial = learnable.initial
            starts = enumerate(initial) if is_learned_vector(learnable) else [(None, initial)]
            for i, start in starts:
                made |= self.declare(group, number, shape, "setting", start=start, entry=i, **rest)
        return made

    def setting(self, part: Bound[Any], name: str, layer: int = 0) -> Any:
        if not part.is_run_time(name):
            return part.settings[name]
        key = f"setting/{self._numbers.setdefault(part, len(self._numbers))}/{name}"
        value = part.settings[name]
        if name in part.per_layer:
            key, value = f"{key}/{layer}", part.per_layer[name][layer]
        if isinstance(value, tuple):
            return tuple(self._supplied(entry_name(key, i), x) for i, x in enumerate(value))
        return self._supplied(key, value)

    def _supplied(self, key: str, value: float) -> Symbol:
        self.graph.values[key] = value
        return scalar(self.graph, key)

    def call(
        self,
        part: Bound[Any],
        function: Function,
        *args: Any,
        weights: Symbols,
        layer: int = 0,
        **context: Any,
    ) -> Any:
        """Trace one of a part's functions, with the settings that it names."""
        available = {name: self.setting(part, name, layer) for name in part.settings}
        available |= learned_settings(part, weights, layer)
        available |= {"layer": layer, "multiclass": self.multiclass} | context
        return trace(self.graph, function, *args, settings=part.wanted(function, available))

    def conform(self, function: Function, result: Any, shape: Shape) -> Symbol:
        """Check that a function returned a matrix of the given shape."""
        graph, got = self.graph, type(result).__name__
        if isinstance(result, Symbol):
            node: Node | None = result.node
            lengths = [[graph.sizes.get(axis) for axis in s] for s in (result.node.shape, shape)]
            if result.ndim == 2 and lengths[0] == lengths[1]:
                for dim in (0, 1):
                    node = node and rename(graph, node, dim, shape[dim])
                assert node is not None
                return Symbol(graph, graph.spread(node, shape))
            got = describe(graph, result.node.shape) if result.ndim == 2 else f"{result.ndim}-D"
        expected = describe(graph, shape)
        raise FormulaError.about(function, f"its result must have shape {expected}, but is {got}")

    def keep_rows_apart(self, function: Function, result: Symbol, inputs: Sequence[Symbol]) -> None:
        """Refuse a formula whose result for one sample depends on the rest of the batch."""
        leaves = {symbol.node for symbol in inputs}
        for node in ancestors([result.node], lambda node: node not in leaves):
            merges = BATCH not in node.shape and any(BATCH in arg.shape for arg in node.args)
            moves = node.op == "gather" and node.args[0].shape[0] == BATCH
            if merges or moves or node.shape[1] == BATCH:
                raise FormulaError.about(
                    function,
                    "it mixes the rows of a batch, but must give each sample its own result; "
                    "reduce along axis=1 only, and leave the mean over samples to nbmlp",
                )


def _group(part: Bound[Any], setting: str) -> str:
    return f"{part.part.kind}__{setting}"


def learned_names(part: Bound[Any], setting: str, layer: int) -> list[str]:
    """Name the parameters of a learnable setting: one, or one for each entry of a vector."""
    name, learnable = name_of(_group(part, setting), layer), part.learnable[setting]
    n_entries = len(learnable.initial) if is_learned_vector(learnable) else 1
    return [entry_name(name, entry) for entry in range(n_entries)]


def learned_settings(part: Bound[Any], weights: Mapping[str, Any], layer: int) -> dict[str, Any]:
    """Take a part's learnable settings from `weights`, as its functions receive them."""
    settings = {}
    for setting, learnable in part.learnable.items():
        entries = Entries(weights[name] for name in learned_names(part, setting, layer))
        settings[setting] = entries if is_learned_vector(learnable) else entries[0]
    return settings


def sample_losses(
    tracer: Tracer,
    loss: Bound[Loss],
    y: Symbol,
    z: Symbol,
    weights: Symbols,
    ignores_missing: bool = False,
) -> Symbol:
    """Compute a column with each sample's loss. `y` ends with any unpredicted columns."""
    function, graph = loss.part.function, tracer.graph
    y, extra = _split_columns(y, n_extra_columns(loss))
    if y.node.shape[1] == ONE and graph.sizes[z.node.shape[1]] == 1:
        z = z.sum(axis=1, keepdims=True)  # a column is computed many rows at a time
    if ignores_missing:
        is_missing, filled = find_missing(graph, y.node)
        y = Symbol(graph, filled)
    result = tracer.call(loss, function, y, z, *extra, weights=weights)
    others = [z, *extra, *weights.values()]
    if isinstance(result, Symbol):
        tracer.keep_rows_apart(function, result, [y, *others])
    if not isinstance(result, Symbol) or result.node.shape[0] != BATCH:
        raise FormulaError.about(
            function, "a loss must return a value for each element or each row"
        )
    terms = result.node
    if ignores_missing:
        if graph.sizes[terms.shape[1]] < graph.sizes[filled.shape[1]]:
            raise ValueError(
                f"missing_targets='ignore' cannot be used with the {loss.label}, which has one "
                "value for all the targets of a row. It needs a value for each."
            )
        terms = leave_out(graph, terms, filled, is_missing, {other.node for other in others})
    return Symbol(graph, graph.fold("sum", terms, 1))


def _split_columns(y: Symbol, n_extra: int) -> tuple[Symbol, list[Symbol]]:
    if not n_extra:
        return y, []
    width = y.graph.sizes[y.node.shape[1]]
    columns = range(width - n_extra, width)
    return y[:, : columns[0]], [y[:, i : i + 1].sum(axis=1, keepdims=True) for i in columns]
