"""Running one of a part's functions both compiled and in NumPy, and comparing the two."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.placement import Placement
from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import BATCH, Node
from nbmlp.graph.planning import plan
from nbmlp.graph.random import SEED, STEP, Random
from nbmlp.graph.symbols import Symbol
from nbmlp.network.bound import Bound
from nbmlp.network.parts import Activation, Function
from nbmlp.network.settings import is_learned_vector
from nbmlp.network.tracer import Symbols, Tracer, learned_settings

N_ROWS = 7
_TOLERANCES = {"float64": (1e-9, 1e-5), "float32": (2e-4, 2e-3)}  # for values, for derivatives
_DIFFERENCE = 1e-6
_EXTREMES = 0.0, 1e-30, 1e-6, 1.0, 30.0, 100.0, 1e4
_TIES = 0.0, 1.0, -1.0  # where formulas usually change branches
_NUDGE, _SMOOTH, _WRONG = 1e-7, 1e-4, 1e-2  # a step from a tie, and relative changes of slope

Array = NDArray[Any]
Call = Callable[..., Any]  # call(function, *inputs), which passes the settings that it names


class ContractError(AssertionError):
    """A part does not keep its contract."""


class Input(NamedTuple):
    """An argument of the function under test. Only a free one is differentiated or made extreme."""

    name: str
    value: Array
    is_free: bool = True
    is_batch: bool = True


@dataclass
class Case:
    """One of a part's functions, with inputs for it.

    Attributes
    ----------
    run : callable
        ``run(call, rng, *inputs)`` returns a tuple of results, on arrays or on symbols.
    trace : callable, optional
        ``trace(tracer, learned, *inputs)``, if tracing differs from `run`.
    limit : float
        The largest input for which results must be finite.
    rng : type
        `Random`, or `Means` for an activation in prediction.
    """

    name: str
    part: Bound[Any]
    inputs: Sequence[Input]
    run: Callable[..., tuple[Any, ...]]
    trace: Callable[..., tuple[Any, ...]] | None = None
    multiclass: bool = False
    limit: float = 1e4
    has_derivatives: bool = True
    rng: type[Random] = Random


def compare(case: Case, device: str) -> list[str]:
    """Run every comparison of a case, and name them."""
    compiled, passed = _Compiled(case, Placement.parse(device, n_jobs=1)), []
    point = compiled.point
    expected = _in_numpy(case, point)
    slopes = {name: _differences(case, point, name) for name in compiled.variables}
    for dtype, (value_tolerance, slope_tolerance) in _TOLERANCES.items():
        where = f"{case.part.label}, {case.name}, {dtype}"
        values, derivatives = compiled(point, dtype)
        for got, wanted in zip(values, expected, strict=True):
            _assert_close(f"{where}: values differ from NumPy's", got, wanted, value_tolerance)
        for name, got in derivatives.items():
            problem = f"{where}: the derivative by {name} differs from finite differences"
            _assert_close(problem, got, slopes[name], slope_tolerance)
        for extreme in _extreme_points(case, point):
            _assert_finite(where, case, extreme, *compiled(extreme, dtype))
        tested = ["values"] + ["derivatives"] * bool(slopes) + ["extreme inputs"]
        passed.append(f"{case.name}, {dtype}: {', '.join(tested)}")
    for label, tie in _tied_points(case, point).items() if slopes else ():
        _assert_true_slopes(f"{case.part.label}, {case.name}, where {label}", compiled, tie)
    return passed


def _mixture(shape: tuple[int, ...]) -> Array:
    """Symbols for a result's elements. A plain sum would hide a softmax's derivative."""
    return np.random.default_rng(1).uniform(0.5, 1.5, shape)


class _Compiled:
    """A case's results, and the gradient of their weighted sum, as one plan."""

    def __init__(self, case: Case, placement: Placement) -> None:
        tracer, self._placement = Tracer(case.multiclass), placement
        self._graph = graph = tracer.graph
        tracer.rng = case.rng(graph)
        symbols = []
        for name, value, _, is_batch in case.inputs:
            shape = BATCH if is_batch else graph.axis(len(value)), graph.axis(value.shape[1])
            symbols.append(Symbol(graph, graph.input(name, shape)))
        learned = tracer.learned(case.part, symbols[-1].node.shape[1], 0)
        results = [result.node for result in _trace(case, tracer, learned, symbols)]

        self.point = {name: value for name, value, _, _ in case.inputs}
        for name, symbol in learned.items():
            self.point[name] = np.full(self._shape(symbol.node), tracer.starts[name])
        free = [s for s, given in zip(symbols, case.inputs, strict=True) if given.is_free]
        variables = [s.node for s in (*free, *learned.values())] * case.has_derivatives
        self.variables = [node.detail for node in variables]

        terms = []
        for i, result in enumerate(results):
            graph.values[f"mixture/{i}"] = _mixture(self._shape(result))
            terms.append(graph.apply("multiply", result, graph.input(f"mixture/{i}", result.shape)))
        self._results = [f"result/{i}" for i in range(len(results))]
        names = self._results + [f"slope/{name}" for name in self.variables]
        nodes = results + gradients(graph, terms, variables)
        self._plan = plan(graph, dict(zip(names, nodes, strict=True)))

    def _shape(self, node: Node) -> tuple[int, ...]:
        return tuple(self._graph.sizes.get(axis, N_ROWS) for axis in node.shape)

    def __call__(self, point: dict[str, Array], dtype: str) -> tuple[list[Array], dict[str, Array]]:
        with contextlib.closing(self._placement.open(dtype, self._graph.sizes)) as workspace:
            routine = workspace.load(self._plan, N_ROWS)
            workspace.write({**self._graph.values, **point, SEED: 0, STEP: 0})
            routine.run(np.arange(N_ROWS))
            slopes = {name: workspace.read(f"slope/{name}") for name in self.variables}
            return [workspace.read(name) for name in self._results], slopes


def _context(case: Case, args: Sequence[Any], rng: Random) -> dict[str, Any]:
    """Give an activation its `rng`, or stand in for what a solver would tell a constraint."""
    if isinstance(case.part.part, Activation):
        return {"rng": rng}
    return {"previous": args[0], "learning_rate": 0.1}


def _trace(case: Case, tracer: Tracer, learned: Symbols, symbols: list[Symbol]) -> tuple[Any, ...]:
    if case.trace:
        return case.trace(tracer, learned, *symbols)

    def call(function: Function, *args: Any) -> Any:
        context = _context(case, args, tracer.rng)
        return tracer.call(case.part, function, *args, weights=learned, **context)

    return case.run(call, tracer.rng, *symbols)


def _in_numpy(case: Case, point: dict[str, Array]) -> list[Array]:
    learned = learned_settings(case.part, point, 0)
    vectors = {k: x.per for k, x in case.part.learnable.items() if is_learned_vector(x)}
    learned |= {k: _of_unit(learned[k], 0) for k, per in vectors.items() if per == "layer"}
    numbers = [k for k, x in case.part.learnable.items() if x.per == "layer" and k not in vectors]
    learned |= {name: learned[name][0, 0] for name in numbers}
    per_unit = [name for name, per in vectors.items() if per == "unit"]
    try:
        return _evaluate(case, point, learned)
    except ValueError:
        if not (per_unit and isinstance(case.part.part, Activation)):
            raise
    # NumPy's own `interp` takes only a flat vector, so each unit gets a call of its own.
    n_units = learned[per_unit[0]][0].size
    results = [
        _evaluate(case, point, learned | {k: _of_unit(learned[k], unit) for k in per_unit})[0]
        for unit in range(n_units)
    ]
    columns = range(results[0].shape[1])
    return [np.column_stack([results[column % n_units][:, column] for column in columns])]


def _of_unit(entries: Sequence[Array], unit: int) -> tuple[Any, ...]:
    return tuple(entry[0, unit] for entry in entries)


def _evaluate(case: Case, point: dict[str, Array], learned: dict[str, Any]) -> list[Array]:
    rng = case.rng()

    def call(function: Function, *args: Any) -> Any:
        context = learned | _context(case, args, rng)
        return case.part.call(function, *args, layer=0, multiclass=case.multiclass, **context)

    with np.errstate(all="ignore"):  # np.where evaluates both of its branches
        results = case.run(call, rng, *(point[given.name].copy() for given in case.inputs))
    return [np.asarray(result, dtype=float) for result in results]


def _differences(case: Case, point: dict[str, Array], name: str) -> Array:
    def total(change: Array) -> float:
        results = _in_numpy(case, point | {name: point[name] + change})
        return sum(float(np.sum(result * _mixture(result.shape))) for result in results)

    changes = _DIFFERENCE * np.eye(point[name].size).reshape(-1, *point[name].shape)
    slopes = [(total(change) - total(-change)) / (2 * _DIFFERENCE) for change in changes]
    return np.reshape(slopes, point[name].shape)


def _extreme_points(case: Case, point: dict[str, Array]) -> list[dict[str, Array]]:
    """Fill the free inputs with each extreme in turn, and then with a mixture of them."""
    sizes = np.array([size for size in _EXTREMES if size <= case.limit])
    extremes, rng = np.concatenate([sizes, -sizes]), np.random.default_rng(2)
    free = [given for given in case.inputs if given.is_free]
    return [
        point | {given.name: rng.choice(pool, given.value.shape) for given in free}
        for pool in [*extremes[:, None], extremes]
    ]


def _tied_points(case: Case, point: dict[str, Array]) -> dict[str, dict[str, Array]]:
    """Fill the free inputs with each of `_TIES`, and then with the targets. Name each point."""
    free = [given for given in case.inputs if given.is_free]
    points = {
        f"the inputs are {tie:g}": point | {g.name: np.full(g.value.shape, tie) for g in free}
        for tie in _TIES
    }
    if "z" in point and "y" in point and point["z"].shape == point["y"].shape:
        points["z equals y"] = point | {"z": point["y"]}
    return points


def _assert_true_slopes(where: str, compiled: _Compiled, tie: dict[str, Array]) -> None:
    """Check the slopes at a tie against those around it, unless those show a real kink."""
    rng, names = np.random.default_rng(3), compiled.variables

    def slopes(change: dict[str, Array], sign: float = 1) -> Array:
        moved = tie | {name: tie[name] + sign * step for name, step in change.items()}
        return np.concatenate([slope.ravel() for slope in compiled(moved, "float64")[1].values()])

    one, other = ({k: _NUDGE * rng.normal(size=tie[k].shape) for k in names} for _ in range(2))
    nearby = np.array([slopes(one), slopes(one, -1), slopes(other)])
    scale = max(np.abs(nearby).max(), 1)
    if np.isfinite(nearby).all() and np.ptp(nearby, axis=0).max() < _SMOOTH * scale:
        errors = np.nan_to_num(np.abs((got := slopes({})) - nearby[0]), nan=np.inf)
        if errors[worst := errors.argmax()] > _WRONG * scale:
            raise ContractError(
                f"{where}: the derivative is {got[worst]:.6g}, but {nearby[0, worst]:.6g} all "
                "around. Write both sides of the tie with np.where on one condition, and without "
                "sign, abs, maximum, minimum or clip."
            )


def _assert_close(problem: str, got: Array, expected: Array, tolerance: float) -> None:
    got, expected = got.ravel(), expected.ravel()
    if got.size != expected.size:
        raise ContractError(f"{problem}: {got.size} numbers against {expected.size}.")
    if not np.isfinite(expected).all():
        raise ContractError(f"{problem}, which are not finite for ordinary inputs.")
    errors = np.nan_to_num(np.abs(got - expected), nan=np.inf)
    if errors.max() > tolerance * max(np.abs(expected).max(), 1e-3):
        worst = errors.argmax()
        raise ContractError(f"{problem}: {got[worst]:.9g} against {expected[worst]:.9g}.")


def _assert_finite(
    where: str, case: Case, point: dict[str, Array], values: list[Array], slopes: dict[str, Array]
) -> None:
    named = [("value", value) for value in values]
    for what, array in named + [(f"derivative by {name}", s) for name, s in slopes.items()]:
        if not np.isfinite(array).all():
            free = np.unique([x for g in case.inputs if g.is_free for x in point[g.name].flat])
            inputs = f"of {free[0]:g}" if len(free) == 1 else f"from {free[0]:g} to {free[-1]:g}"
            raise ContractError(
                f"{where}: the {what} is {array[~np.isfinite(array)][0]} for inputs {inputs}. "
                "np.logaddexp, scipy.special.expit and np.where help to avoid overflow."
            )
