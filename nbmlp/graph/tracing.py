"""Calling a user's formula on symbols, and saying where it went wrong."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from nbmlp.graph.locating import locate
from nbmlp.graph.nodes import Graph, OutOfRoomError
from nbmlp.graph.random import Random
from nbmlp.graph.substitution import substituted
from nbmlp.graph.symbols import Symbol, lift
from nbmlp.graph.ties import settle_ties

LARGEST_FORMULA = 10_000  # operations
_MOST_COUNTED = 2 * LARGEST_FORMULA  # so that an endless loop is refused too


class FormulaError(TypeError, ValueError):
    """A formula cannot be compiled. The message gives its file and line, and the remedy."""

    @classmethod
    def about(cls, function: Callable[..., Any], problem: str) -> "FormulaError":
        """Report a problem with a function as a whole."""
        code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
        place = f"{code.co_filename}, line {code.co_firstlineno}, in " if code else ""
        return cls(f"{place}{getattr(function, '__name__', function)}: {problem}")


class Entries(tuple[Any, ...]):
    """A learned vector. It refuses a tuple's ``+`` and ``*``, which would pass for an array's."""

    def _refuse(self, other: Any) -> NoReturn:
        raise TypeError(
            "a learned vector is a tuple, so work on each entry, as in [2 * c for c in v], or join "
            "tuples as in (0, *v)"
        )

    __add__ = __radd__ = __mul__ = __rmul__ = _refuse

    def __getitem__(self, key: Any) -> Any:
        item = super().__getitem__(key)
        return Entries(item) if isinstance(key, slice) else item


def trace(
    graph: Graph, function: Callable[..., Any], *args: Any, settings: Mapping[str, Any]
) -> Any:
    """Call a formula, and return its symbol, or its tuple or dict of symbols.

    Raises
    ------
    FormulaError
        If the formula fails, is too large, or gives another graph when it is called again.
    """
    given = [*args, *settings.values()]
    given += [entry for vector in given if type(vector) is tuple for entry in vector]
    streams = {rng: rng.n_streams for rng in given if isinstance(rng, Random)}

    def attempt(version: Callable[..., Any]) -> Any:
        for rng, n_streams in streams.items():
            rng.n_streams = n_streams
        # Copies, because an in-place operator rebinds a symbol.
        return version(*_map(_copy, args), **_map(_copy, dict(settings)))

    def run() -> Any:
        try:
            return attempt(function)
        except FormulaError:
            raise
        except (TypeError, ValueError):
            pass  # if substitutes do not cure it, the next attempt raises it again
        return attempt(substituted(function))

    def call() -> Any:
        try:
            result = run()
            if result is None:
                raise FormulaError.about(function, "it returned None; return the result")
            if type(result) is list:
                raise FormulaError.about(function, "it returned a list; return several as a tuple")
            return _map(lambda value: lift(graph, value), result)
        except (FormulaError, OutOfRoomError):
            raise
        except Exception as error:
            raise _locate(function, error) from error

    first, second = _within_limit(graph, function, call), call()
    if _map(lambda symbol: symbol.node, first) != _map(lambda symbol: symbol.node, second):
        raise FormulaError.about(
            function,
            "it traced differently twice, but a formula is compiled once; "
            "draw random numbers from the `rng` argument, and not from np.random",
        )
    if type(first) is dict:  # of gradients, which hold the whole network and need no slope
        return first
    inputs = {x.node for x in given if isinstance(x, Symbol)}
    inputs |= {node.args[0] for node in inputs if node.op == "spread"}
    return _map(
        lambda x: Symbol(graph, settle_ties(graph, x.node, inputs), x.dims, x.boolean), first
    )


def _within_limit(graph: Graph, function: Callable[..., Any], call: Callable[[], Any]) -> Any:
    with graph.allowance(_MOST_COUNTED):
        try:
            result = call()
        except OutOfRoomError:
            size = f"over {_MOST_COUNTED:,}"
        else:
            if _MOST_COUNTED - graph.room <= LARGEST_FORMULA:
                return result
            size = f"{_MOST_COUNTED - graph.room:,}"
    raise FormulaError.about(
        function,
        f"it has {size} operations, and the limit is {LARGEST_FORMULA:,}; a Python loop is "
        "unrolled, so shorten it, or move it into a function from nbmlp.elementwise",
    )


def _copy(value: Any) -> Any:
    if isinstance(value, Symbol):
        return Symbol(value.graph, value.node, value.dims, value.boolean)
    return value


def _map(function: Callable[[Any], Any], values: Any) -> Any:
    if type(values) in (tuple, Entries):
        return type(values)(_map(function, value) for value in values)
    if type(values) is dict:
        return {key: _map(function, value) for key, value in values.items()}
    return function(values)


def _locate(function: Callable[..., Any], error: Exception) -> FormulaError:
    place, problem = locate(function, error)
    return FormulaError(f"{place}: {problem}") if place else FormulaError.about(function, problem)
