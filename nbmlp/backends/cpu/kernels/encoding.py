"""Turning columns of float64 into float32 features, by tables of knots."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbmlp.backends.cpu import records
from nbmlp.backends.cpu.kernels.lanes import Vector
from nbmlp.backends.cpu.kernels.memory import encoding_at, pointer_to, subroutine
from nbmlp.backends.cpu.records import ABSENT, HAT_HEIGHT, RAMP_HEIGHT
from nbmlp.graph.curves import soft_clip

_RECORD_SIZE = records.ENCODING.itemsize
_BLOCK = 64  # rows, whose features stay in the cache while the columns pass

_singles, _doubles, _soft_clip = (
    pointer_to(np.float32),
    pointer_to(np.float64),
    subroutine(soft_clip),
)


@subroutine
def _interpolate(column: Any, knots: Any, value: float) -> tuple[float, float]:
    """Give a value's score and place. The search has no branch that depends on the value."""
    below, n_left = column.first_knot, column.n_knots - 1
    while n_left > 1:
        half = n_left >> 1
        below += half & -np.int64(knots[3 * (below + half)] < value)
        n_left -= half
    low, high = 3 * below, 3 * below + 3
    share = min(max((value - knots[low]) / (knots[high] - knots[low]), 0.0), 1.0)
    score = knots[low + 1] + share * (knots[high + 1] - knots[low + 1])
    return score, knots[low + 2] + share * (knots[high + 2] - knots[low + 2])


@subroutine
def _encode(column: Any, knots: Any, given: float, out: Any) -> None:
    value = column.median if math.isnan(given) else given / column.unit
    if column.flag != ABSENT:
        out[column.flag] = math.isnan(given)
    if column.distance != ABSENT:
        out[column.distance] = _soft_clip((value - column.median) / column.spread)
    if column.score == ABSENT:
        return
    out[column.score], place = _interpolate(column, knots, value)
    if column.has_ramps:
        for number in range(column.n_bins):
            out[column.local + number] = RAMP_HEIGHT * min(max(place - number, 0.0), 1.0)
    elif column.n_bins:
        number = min(max(int(place), 0), column.n_bins - 1)
        out[column.local + number] = HAT_HEIGHT * (number + 1 - place)
        out[column.local + number + 1] = HAT_HEIGHT * (place - number)


def build(vector: Vector) -> Callable[..., None]:
    """Encode `X`, of shape (n_columns, n_rows), by an ENCODING for each column.

    `knots` has three float64 for each knot: its value, its score and its place among the bins.
    `out` holds zeros, and its rows are `stride` bytes apart.
    """

    def encode(
        columns: int, n_columns: int, knots: int, X: int, n_rows: int, out: int, stride: int
    ) -> None:
        for start in range(0, n_rows, _BLOCK):
            for j in range(n_columns):
                column = encoding_at(columns + j * _RECORD_SIZE)
                for i in range(start, min(start + _BLOCK, n_rows)):
                    given = _doubles(X)[j * n_rows + i]
                    _encode(column, _doubles(knots), given, _singles(out + i * stride))

    return encode
