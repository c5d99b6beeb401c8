"""Turning columns of float64 into float32 features, by tables of knots."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from nbmlp.backends.cpu import records
from nbmlp.backends.cpu.kernels.lanes import Vector
from nbmlp.backends.cpu.kernels.memory import encoding_at, int64_at, pointer_to, subroutine
from nbmlp.backends.cpu.records import ABSENT, ENCODED_AT_ONCE, HAT_HEIGHT, RAMP_HEIGHT
from nbmlp.graph.curves import soft_clip

_RECORD_SIZE = records.ENCODING.itemsize

_singles, _doubles, _soft_clip = (
    pointer_to(np.float32),
    pointer_to(np.float64),
    subroutine(soft_clip),
)


@subroutine
def _search(column: Any, knots: Any, values: Any, n_rows: int, below: Any) -> None:
    """Find the knot below each value. Many searches take each step together, so none waits."""
    for i in range(n_rows):
        below[i] = 3 * column.first_knot
    n_left = column.n_knots - 1
    while n_left > 1:
        step = 3 * (n_left >> 1)
        for i in range(n_rows):
            below[i] += step & -np.int64(knots[below[i] + step] < values[i])
        n_left -= n_left >> 1


@subroutine
def _encode(column: Any, knots: Any, value: float, low: int, out: Any) -> None:
    """Write the features of a value that is in its unit. `low` is where its knot begins."""
    if column.distance != ABSENT:
        out[column.distance] = _soft_clip((value - column.median) / column.spread)
    if column.score == ABSENT:
        return
    share = min(max((value - knots[low]) / (knots[low + 3] - knots[low]), 0.0), 1.0)
    out[column.score] = knots[low + 1] + share * (knots[low + 4] - knots[low + 1])
    place = knots[low + 2] + share * (knots[low + 5] - knots[low + 2])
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
    `out` holds zeros, and its rows are `stride` bytes apart. `X` is overwritten, and has room for
    `ENCODED_AT_ONCE` more numbers after its end.
    """

    def encode(
        columns: int, n_columns: int, knots: int, X: int, n_rows: int, out: int, stride: int
    ) -> None:
        table, below = _doubles(knots), int64_at(X + 8 * n_columns * n_rows)
        for start in range(0, n_rows, ENCODED_AT_ONCE):
            n, first = min(ENCODED_AT_ONCE, n_rows - start), out + start * stride
            for j in range(n_columns):
                column = encoding_at(columns + j * _RECORD_SIZE)
                values = _doubles(X + 8 * (j * n_rows + start))
                for i in range(n if column.flag != ABSENT else 0):
                    _singles(first + i * stride)[column.flag] = math.isnan(values[i])
                for i in range(n):
                    values[i] = column.median if math.isnan(values[i]) else values[i] / column.unit
                _search(column, table, values, n, below)
                for i in range(n):
                    _encode(column, table, values[i], below[i], _singles(first + i * stride))

    return encode
