"""Polynomials and curves in pieces. A coefficient or a knot may be a number or a traced value."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nbmlp.graph.nodes import ancestors
from nbmlp.graph.operations import OPERATIONS, apply, is_traced


def horner(coefficients: Iterable[Any], x: Any) -> Any:
    """Compute ``c[0] + c[1] * x + c[2] * x**2 + ...``."""
    *rest, result = coefficients
    for coefficient in reversed(rest):
        result = result * x + coefficient
    return result


def polyval(p: Any, x: Any) -> Any:
    """Evaluate a polynomial whose highest power comes first."""
    return horner([*reversed(_entries(p, "coefficients")), np.zeros_like(x)], x)


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """Join the points (xp, fp) by lines. The slope at a knot is that on its right."""
    knots, heights = _entries(xp, "knots"), _entries(fp, "heights")
    if not knots or len(knots) != len(heights):
        raise ValueError(
            f"np.interp needs a height for each of one or more knots, "
            f"but has {len(knots)} in xp and {len(heights)} in fp"
        )
    points = list(zip(knots, heights, strict=True))
    if period is not None:
        return _interpolate(x % abs(period), _wrapped(points, abs(period)))
    fixed = [knot for knot in knots if not is_traced(knot)]
    if not all(a <= b for a, b in itertools.pairwise(fixed)):
        raise ValueError("np.interp needs its knots, xp, in increasing order")
    result = _interpolate(x, points)
    result = result if left is None else np.where(x < knots[0], left, result)
    return result if right is None else np.where(x > knots[-1], right, result)


def _wrapped(points: list[tuple[Any, Any]], period: Any) -> list[tuple[Any, Any]]:
    """Move the points into [0, period), and add the nearest one beyond each end."""
    if is_traced(period) or period == 0 or any(is_traced(knot) for knot, _ in points):
        raise ValueError("np.interp with a period needs constant knots and a constant period > 0")
    points = sorted(((knot % period, height) for knot, height in points), key=lambda p: p[0])
    before = points[-1][0] - period, points[-1][1]
    after = points[0][0] + period, points[0][1]
    return [before, *points, after]


def _interpolate(x: Any, points: list[tuple[Any, Any]]) -> Any:
    """Choose each element's segment first, so that only one line is evaluated."""
    start, height = points[0]
    slope: Any = 0.0
    for (x0, y0), (x1, y1) in itertools.pairwise(points):
        reached = x >= x0
        start = np.where(reached, x0, start)
        height = np.where(reached, y0, height)
        with np.errstate(all="ignore"):  # a segment between equal knots is never chosen
            slope = np.where(reached, np.divide(y1 - y0, x1 - x0), slope)
    inside = np.where(x < points[0][0], points[0][1], height + slope * (x - start))
    return np.where(x >= points[-1][0], points[-1][1], inside)


def piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *args: Any, **options: Any) -> Any:
    """Take each element from the last piece whose condition holds."""
    conditions = list(condlist) if isinstance(condlist, list | tuple) else [condlist]
    n = len(conditions)
    if len(funclist) not in (n, n + 1):
        raise ValueError(
            f"np.piecewise with {n} conditions needs {n} or {n + 1} pieces, not {len(funclist)}"
        )

    def evaluated(piece: Any, at: Any) -> Any:
        return piece(at.copy(), *args, **options) if callable(piece) else piece

    if is_traced(x) and any(_mixes_elements(functools.partial(evaluated, f), x) for f in funclist):
        raise ValueError(
            "np.piecewise gives a function only the elements that it selects, so each must be "
            "elementwise; reduce outside it, and choose with np.where"
        )
    pieces = [evaluated(piece, x) for piece in funclist]
    result = np.full_like(x, pieces[n] if len(pieces) > n else 0)
    for condition, piece in zip(conditions, pieces, strict=False):
        result = np.where(condition, piece, result)
    return result.astype(x.dtype)


def _mixes_elements(function: Callable[[Any], Any], x: Any) -> bool:
    """Tell whether a function folds or moves its argument. It may hold a fold of `x` itself."""
    argument = apply("variable", x)
    result = function(argument)
    if not is_traced(result):
        return False
    nodes = ancestors([result.node], lambda node: node is not x.node)
    moves = [node for node in nodes if node.op not in (*OPERATIONS, "spread")]
    return argument.node in ancestors(moves)


def _entries(values: Any, what: str) -> list[Any]:
    if is_traced(values):
        raise TypeError(f"pass the {what} as a list or a tuple, and not as one traced array")
    return list(values)


def soft_clip(z: Any) -> Any:
    """Bend values towards ±3."""
    z = np.minimum(np.maximum(z, -1e6), 1e6)
    return z / np.sqrt(1 + z * z * (1 / 9))
