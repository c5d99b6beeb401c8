"""Random draws for formulas: pure functions of (seed, step, stream, row, column)."""

from typing import Any, NoReturn

import numpy as np
from scipy import special

from nbmlp.graph.nodes import ONE, Graph
from nbmlp.graph.operations import apply, stop_gradient
from nbmlp.graph.symbols import Symbol, Width, lift, scalar

SEED, STEP = "random/seed", "random/step"  # the inputs that a solver supplies for each step
COUNTER_LIMIT = 2**24  # counters travel as floats, and float32 holds whole numbers up to here

# An attempt of Marsaglia and Tsang's method succeeds over 95% of the time, so four leave one draw
# in 10**5 at the fallback, which is close to the distribution's median.
_GAMMA_ATTEMPTS = 4


def _size(size: Any, a: Any, b: Any) -> Any:
    """Find the shape of a draw from a distribution with the parameters `a` and `b`."""
    if size is not None:
        return size
    both = a + b
    if np.ndim(both) == 1:
        raise TypeError("a draw with a 1-D argument needs a 2-D shape: pass size=(rows, columns)")
    return np.shape(both) or (1, 1)


def _refuse_shape(first: Any, method: str) -> None:
    if isinstance(first, tuple):
        raise TypeError(f"pass the shape by name: rng.{method}(size=shape)")


class Random:
    """The `rng` argument of a regularizer's methods, and of an activation in training.

    A `size` is a pair made of entries of some value's ``shape`` and ones: ``h.shape`` gives a draw
    per element, ``(h.shape[0], 1)`` one per row, and None one for the whole batch. As in NumPy,
    None gives a draw per element if another argument is an array.

    Parameters
    ----------
    graph : Graph or None
        The graph being traced. With None the draws are NumPy arrays, for checking formulas.
    seed, step : int
        The counters, if there is no graph.
    """

    def __init__(self, graph: Graph | None = None, seed: int = 0, step: int = 0) -> None:
        self._graph = graph
        self._counters = (scalar(graph, SEED), scalar(graph, STEP)) if graph else (seed, step)
        self.n_streams = 0

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        """Draw uniformly between `low` and `high`."""
        _refuse_shape(low, "uniform")
        rows, columns = _size(size, low, high)
        unit = self._draw(self._stream(), self._index(rows, 0), self._index(columns, 1))
        return low + (high - low) * unit

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """Draw from a normal distribution."""
        _refuse_shape(loc, "normal")
        size = _size(size, loc, scale)
        radius = np.sqrt(-2 * np.log(self.uniform(size=size)))
        return loc + scale * radius * np.cos(self.uniform(-np.pi, np.pi, size))

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        """Draw from a beta distribution."""
        size = _size(size, a, b)
        return stop_gradient(special.expit(self._log_gamma(a, size) - self._log_gamma(b, size)))

    def permutation(self, n: Any) -> Any:
        """Draw a row order, for ``x[rng.permutation(x.shape[0])]``. Its cost grows as n squared."""
        stream, row, column = self._stream(), self._index(n, 0), self._index(n, 1)
        mine, other = self._draw(stream, row, 0), self._draw(stream, column, 0)
        ranks = np.sum((other < mine) | ((other == mine) & (column < row)), axis=1)
        return ranks.astype(int) if self._graph is None else ranks

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"rng has no {name}; build on its uniform, normal and beta")

    def _log_gamma(self, shape: Any, size: Any) -> Any:
        """Draw the logarithm of a gamma variate, which underflows for a small shape."""
        d = shape + 2 / 3  # for shape + 1, which the last line corrects
        log_cube: Any = 0.0
        for _ in range(_GAMMA_ATTEMPTS):
            x = self.normal(size=size)
            cube = np.maximum(1 + x / np.sqrt(9 * d), 1e-10) ** 3
            bound = x**2 / 2 + d * (1 - cube + np.log(cube))
            log_cube = np.where(np.log(self.uniform(size=size)) < bound, np.log(cube), log_cube)
        return np.log(d) + log_cube + np.log(self.uniform(size=size)) / shape

    def _draw(self, stream: Any, row: Any, column: Any) -> Any:
        return apply("draw", *self._counters, stream, row, column)

    def _stream(self) -> Any:
        """Number the next draw. The number is a run-time value, so that layers share code."""
        self.n_streams += 1
        if self._graph is None:
            return self.n_streams
        self._graph.values[name := f"random/stream{self.n_streams}"] = float(self.n_streams)
        return scalar(self._graph, name)

    def _index(self, length: Any, dim: int) -> Any:
        graph = self._graph
        if graph is None:
            return np.expand_dims(np.arange(length), 1 - dim)
        if isinstance(length, Width | Symbol) and (node := lift(graph, length).node).op == "size":
            axis = node.detail
        else:
            axis = ONE if int(length) == 1 else graph.axis(int(length))
        return Symbol(graph, graph.index(axis, dim))


class Means(Random):
    """The `rng` argument of an activation in prediction. Each draw is its distribution's mean."""

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        _refuse_shape(low, "uniform")
        return (low + high) / 2 + self._zeros(_size(size, low, high))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        _refuse_shape(loc, "normal")
        return loc + self._zeros(_size(size, loc, scale))

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        return stop_gradient(a / (a + b) + self._zeros(_size(size, a, b)))

    def permutation(self, n: Any) -> NoReturn:
        raise TypeError("an activation cannot draw a permutation: it has no mean to predict with")

    def _zeros(self, size: Any) -> Any:
        rows, columns = size
        return np.zeros_like(self._index(rows, 0) + self._index(columns, 1))
