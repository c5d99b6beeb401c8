"""Finding the rows that are copies, or nearly copies, of others.

A copy among a member's training rows gives away the held-out one, so early stopping would reward
learning by heart. Exact copies become one row with their total weight. Near ones form a group,
which is held out whole.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Indices = NDArray[np.int64]

_BY_CHANCE = (
    0.01  # of a row's copies: if independent columns would give so many, they are no copies
)
_N_NEIGHBOURS = 48  # so a group of near copies is found if it has fewer rows
_N_PROBES = 300  # rows, which show whether a table has near copies at all
_LEAST_SHARE = 0.2  # of the probes; about 3% stand out by chance
_MOST_COLUMNS = 64
_CELL = 4096  # rows that are searched together


def as_codes(values: NDArray[Any]) -> Indices:
    """Number the different values in order. NaN is one value."""
    return np.unique(values, return_inverse=True)[1].ravel()


def merge_copies(
    arrays: Sequence[NDArray[Any]], weights: NDArray[np.float64] | None
) -> tuple[Indices, NDArray[np.float64]]:
    """Choose the rows to keep, in an order that their values alone decide, with their weights.

    With a few small columns, rows agree by chance, as new rows will too. Those all stay.
    """
    n_rows = len(arrays[0])
    weights = np.ones(n_rows) if weights is None else weights
    kinds, log_chance = np.zeros(n_rows, np.int64), np.zeros(n_rows)
    for values in arrays:
        codes = as_codes(values)
        kinds = as_codes(kinds * n_rows + codes)
        log_chance += np.log(np.bincount(codes)[codes] / n_rows)
        if kinds.max() == n_rows - 1:
            break
    counts = np.bincount(kinds)[kinds]
    is_chance = n_rows * np.exp(log_chance) >= _BY_CHANCE * counts
    order = np.argsort(kinds, kind="stable")
    is_first = np.diff(kinds[order], prepend=-1) > 0
    starts = np.flatnonzero(is_first | is_chance[order])
    return order[starts], np.add.reduceat(weights[order], starts)


def group_near_copies(arrays: Sequence[NDArray[Any]], y: NDArray[Any], seed: int) -> Indices:
    """Give each row the number of its group. In most tables, each row has its own."""
    from scipy.sparse.csgraph import connected_components

    n_rows, rng = len(y), np.random.RandomState(seed)
    everyone = np.arange(n_rows)
    if n_rows < 16 or len(arrays) < 2:
        return everyone
    space = _Space([arrays[i] for i in rng.permutation(len(arrays))[:_MOST_COLUMNS]], rng)
    probes = rng.permutation(n_rows)[:_N_PROBES]
    neighbours, n_twins, stands_out = space.twins(probes, everyone)
    probes, neighbours, n_twins = probes[stands_out], neighbours[stands_out], n_twins[stands_out]
    if stands_out.mean() < _LEAST_SHARE:
        return everyone
    # Twins whose targets differ as any neighbours' do are separate observations.
    twin, other = neighbours[:, 0], neighbours[np.arange(len(probes)), n_twins]
    if _difference(y[probes], y[twin]) >= 0.3 * _difference(y[probes], y[other]):
        return everyone
    links = []
    for cell in space.cells(seed):
        neighbours, n_twins, _ = space.twins(cell, cell)
        rows, ranks = np.nonzero(np.arange(neighbours.shape[1]) < n_twins[:, None])
        links.append([cell[rows], neighbours[rows, ranks]])
    first, second = np.hstack(links)
    graph = sparse.csr_array((np.ones(len(first)), (first, second)), shape=(n_rows, n_rows))
    groups = connected_components(graph.multiply(graph.T), directed=False)[1]  # where both agree
    is_chain = np.bincount(groups)[groups] > max(2 * _N_NEIGHBOURS, n_rows / 16)
    return as_codes(np.where(is_chain, n_rows + everyone, groups))


def _difference(y: NDArray[Any], other: NDArray[Any]) -> float:
    return float(np.mean(y != other if y.dtype.kind == "i" else abs(y - other)))


class _Space:
    """Rows as points, to find neighbours among, and as ranks, to tell how alike two rows are."""

    def __init__(self, arrays: Sequence[NDArray[Any]], rng: np.random.RandomState) -> None:
        self._columns, points = [], []
        for values in arrays:
            codes = as_codes(values)
            shares = np.bincount(codes) / len(codes)
            above = np.cumsum(shares)
            is_ordered = values.dtype != object
            self._columns.append((above[codes] - shares[codes], above[codes], is_ordered))
            middles = (above - shares / 2)[:, None]
            points.append((middles if is_ordered else rng.rand(len(shares), 2))[codes])
        self._points = np.hstack(points, dtype=np.float32)

    def cells(self, seed: int) -> list[Indices]:
        """Divide the rows into regions, so that the search takes time in proportion to them."""
        from sklearn.cluster import MiniBatchKMeans

        n_cells = 1 + len(self._points) // _CELL
        labels = MiniBatchKMeans(n_cells, n_init=1, random_state=seed).fit_predict(self._points)
        cells = (np.flatnonzero(labels == label) for label in range(n_cells))
        return [cell for cell in cells if len(cell) >= 16]

    def twins(self, rows: Indices, among: Indices) -> tuple[Indices, Indices, NDArray[np.bool_]]:
        """Sort some rows' neighbours by likeness, and count those that come before the widest gap.

        Also tell where that gap is wider than the range of all the neighbours after it.
        """
        from sklearn.neighbors import NearestNeighbors

        n_neighbours = min(_N_NEIGHBOURS, len(among) // 2)
        search = NearestNeighbors(n_neighbors=n_neighbours + 1, algorithm="brute")
        found = among[search.fit(self._points[among]).kneighbors(self._points[rows])[1]]
        likeness = np.where(found == rows[:, None], np.inf, self._likeness(rows[:, None], found))
        order = np.argsort(-likeness, axis=1, kind="stable")[:, 1:]  # without the row itself
        likeness, found = (np.take_along_axis(a, order, axis=1) for a in (likeness, found))
        gaps = -np.diff(likeness, axis=1)[:, : 2 * n_neighbours // 3]
        n_twins = 1 + gaps.argmax(axis=1)
        rest = likeness[np.arange(len(rows)), n_twins] - np.median(
            likeness[:, -n_neighbours // 3 :], axis=1
        )
        return found, n_twins, gaps.max(axis=1) > rest

    def _likeness(self, rows: Indices, others: Indices) -> NDArray[np.float64]:
        """Sum, over the columns, minus the logarithm of the share of rows that lie between two."""
        total = np.zeros(others.shape)
        for below, above, is_ordered in self._columns:
            between = np.maximum(above[rows], above[others]) - np.minimum(
                below[rows], below[others]
            )
            total -= np.log(between) * (is_ordered or below[rows] == below[others])
        return total
