"""Matching the rows of frames and series by their indexes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Outline(NamedTuple):
    """A partition's length and, if each label is 0 or the previous one plus 1, its end labels."""

    n_rows: int
    ends: tuple[int, int] | None = None


def outline(values: Any) -> Outline:
    """Sum up a partition, or an index."""
    index = getattr(values, "index", values)
    if isinstance(index, np.ndarray) or not len(index) or index.dtype.kind not in "iu":
        return Outline(len(values))
    labels = np.asarray(index)
    is_counted = (labels[1:] == 0) | (labels[1:] == labels[:-1] + 1)
    return Outline(len(labels), (labels[0], labels[-1]) if is_counted.all() else None)


def only_counts_rows(outlines: Sequence[Outline]) -> bool:
    """Recognise a default index, which counts from 0, and may begin again with each file.

    Two such indexes name no row, so their rows are matched by position.
    """
    following = 0
    for n_rows, ends in outlines:
        if not n_rows:
            continue
        if ends is None or ends[0] not in (0, following):
            return False
        following = ends[1] + 1
    return True


def check_lengths(first: int, second: int, names: str) -> None:
    """Refuse two inputs, with `names` such as "X and y", whose numbers of rows differ."""
    if first != second:
        raise ValueError(f"{names} do not line up: they have {first} and {second} rows.")


def check_order_is_kept(frame: Any, names: str) -> None:
    """Refuse to match an array to a Dask frame whose rows `from_pandas` has put in another order.

    The array may follow either order, and nothing in it says which.
    """
    for step in frame.expr.walk():
        if type(step).__name__ == "FromPandas" and step.frame is not step.operand("frame"):
            raise ValueError(
                f"{names} may not line up: from_pandas has sorted the first by its index, and the "
                "second has no index to follow that by. Pass the second as a series, or call "
                "from_pandas with sort=False."
            )


def mismatch(names: str, problem: str) -> ValueError:
    """Word the error for two inputs whose rows cannot be matched."""
    return ValueError(
        f"{names} do not line up: {problem}. Take both from one frame or, to match by position, "
        "drop the second's index with to_numpy() or to_dask_array().compute_chunk_sizes(). Note "
        "that from_pandas sorts by index."
    )


def in_order(values: Any, index: Any, names: str) -> Any:
    """Give a pandas frame or series the order and the labels of `index`."""
    check_lengths(len(index), len(values), names)
    if values.index.equals(index):
        return values
    if all(only_counts_rows([outline(each)]) for each in (index, values)):
        return values.set_axis(index)
    if not (index.is_unique and values.index.is_unique):
        raise mismatch(names, "their indexes differ, and repeat labels")
    if values.index.nlevels != index.nlevels:
        raise mismatch(names, "their indexes have different levels")
    positions = values.index.get_indexer(index)
    if (is_missing := positions < 0).any():
        raise mismatch(names, f"only the first has the label {index[is_missing][0]} in its index")
    return values.iloc[positions]
