"""Finding the rows that are copies, or nearly copies, of others.

A copy among a member's training rows gives away the held-out one, so early stopping would reward
learning by heart. Exact copies become one row with their total weight. Near ones form a group,
which is held out whole.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nbmlp.estimators.scaling import measure
from nbmlp.tabular.folds import SMALL_GROUPS, SMALL_ROWS
from nbmlp.tabular.supervision import is_quantity

Indices = NDArray[np.int64]

_BY_CHANCE = 0.01  # rows are no copies if independent columns would give this share of them
_COMMON = 0.1  # of the rows: separate observations often agree on such a target
_MOST_COPIES = 25  # of the median row; with more, a table of little detail lists recurring cases
_DETAIL = 3  # times the information that it takes to tell the different rows apart
_FEW_COPIES, _LARGE = 0.15, 3000  # of each class, and rows: these cost about 1% of the loss
_N_NEIGHBOURS = 48  # among which a small group of near copies ends
_CROWD = 24  # rows, from which a group is large
_MANY_CROWDS, _NEARLY_ALL = 8, 0.75  # fewer count only if they hold that share of the probes
_THINNING = 32  # rows for each that is kept, in a search for groups that are larger again
_STAND_INS = 8  # rows for each group, in a long table of a few
_GAP = 1.4  # times as far as the last row of a large group, for the next row
_CLEAR_GAP = 2.5  # the first such gap ends a group, even if a wider one follows
_TIGHT = 0.13  # of each column's standard deviation, within a large group
_LOOSE = 0.4  # the same, if three quarters of the columns are constant in it
_CHANCE_DIFFERENCES = 0.35  # of those between other rows' targets, at most, within groups
_N_PROBES = 300  # rows, which show whether a table has near copies at all
_LEAST_SHARE = 0.2  # of the probes; about 3% stand out by chance
_PEAK = 1.8  # times the median step, for the step that follows a row's blurred copies
_MOST_COLUMNS = 64
_SEARCHED = 1024  # neighbours, among which a large group ends
_CELL = 4096  # rows that are searched together


def as_codes(values: NDArray[Any]) -> Indices:
    """Number the different values in order. NaN is one value."""
    return np.unique(values, return_inverse=True)[1].ravel()


def _shares(values: NDArray[Any]) -> NDArray[np.float64]:
    """Give, for each row, the share of the rows that have its value."""
    codes = as_codes(values)
    return np.bincount(codes)[codes] / len(codes)


class Merged(NamedTuple):
    """The rows that are left, with their weights, once each set of copies has become one.

    Attributes
    ----------
    order : ndarray
        All the rows, in an order that their values alone decide. `rows` follows it.
    sources : ndarray
        For each of all the rows, the place in `rows` of the one that stands for it.
    recurs : bool
        Whether most rows agree with others by chance, as they do in a few small columns. New rows
        will too, so those have stayed.
    """

    rows: Indices
    weights: NDArray[np.float64]
    order: Indices
    sources: Indices
    recurs: bool

    def were_few(self, strata: Indices) -> bool:
        """Tell whether the copies were too few, in a large table, to mislead early stopping."""
        left = np.bincount(strata[self.rows]) >= (1 - _FEW_COPIES) * np.bincount(strata)
        return len(strata) >= _LARGE and bool(left.all())


def merge_copies(
    arrays: Sequence[NDArray[Any]], y: NDArray[Any], weights: NDArray[np.float64]
) -> Merged:
    """Merge the rows that are equal in every column and in y, unless that is by chance."""
    n_rows = len(y)
    inputs, log_chance = np.zeros(n_rows, np.int64), np.zeros(n_rows)
    for values in arrays:
        codes = as_codes(values)
        inputs = as_codes(inputs * n_rows + codes)
        log_chance += np.log(np.bincount(codes)[codes] / n_rows)
        if inputs.max() == n_rows - 1:
            break
    kinds = as_codes(inputs * n_rows + as_codes(y))
    order = np.argsort(kinds, kind="stable")
    is_first = np.diff(kinds[order], prepend=-1) > 0
    firsts = order[is_first]
    counts, n_targets = np.bincount(kinds), np.bincount(inputs[firsts])[inputs[firsts]]
    is_repeated = counts > 1
    by_chance = n_rows * np.exp(log_chance[firsts]) / counts
    is_copy, is_rare = is_repeated & (by_chance < _BY_CHANCE), by_chance < 10 * _BY_CHANCE
    targets_differ = (is_repeated & (n_targets > 1)).sum() > is_repeated.sum() / 4
    is_detailed = -np.median(log_chance) > _DETAIL * np.log(len(counts))
    lists_cases = np.median(counts) > _MOST_COPIES and not is_detailed
    has_common_targets = not is_quantity(y) or (_shares(y) > _COMMON).mean() > 0.5
    are_rare_rows_copied = (is_rare & is_repeated).sum() > max(10, is_rare.sum() / 3)
    if lists_cases or (targets_differ and has_common_targets):
        is_copy[:] = False
    elif are_rare_rows_copied:  # so common rows are too
        is_copy[:] = True
    stays = (is_repeated & ~is_copy)[kinds[order]]
    starts = np.flatnonzero(stays | is_first)
    totals = np.add.reduceat(weights[order], starts)
    sources = (np.cumsum(stays | is_first) - 1)[np.argsort(order)]
    return Merged(order[starts], totals, order, sources, bool(stays.mean() > 0.5))


def group_near_copies(arrays: Sequence[NDArray[Any]], y: NDArray[Any], seed: int) -> Indices:
    """Give each row the number of its group. In most tables, each row has its own."""
    n_rows, rng = len(y), np.random.RandomState(seed)
    # In a single column, a value that recurs exactly is a category or a step, and no copy.
    if n_rows < 16 or not arrays or (len(arrays) == 1 and as_codes(arrays[0]).max() < n_rows / 2):
        return np.arange(n_rows)
    space = _Space([arrays[i] for i in rng.permutation(len(arrays))[:_MOST_COLUMNS]], rng)
    sample = rng.permutation(n_rows)
    groups = _small_groups(space, y, sample[:_N_PROBES], seed)
    while True:
        if reach := _reach_of_crowds(space, y, sample):
            first, second = _pairs_within(reach, space, y, sample, seed)
            groups = as_codes(_components(_graph(groups[first], groups[second], n_rows))[groups])
        if len(sample) <= _SEARCHED:
            return groups
        sample = sample[: max(len(sample) // _THINNING, _SEARCHED)]


def evened(weights: NDArray[np.float64], groups: Indices, strata: Indices) -> NDArray[np.float64]:
    """Keep a few large groups from outweighing the others. Each stratum keeps its total.

    If a few groups make a long table, some rows of each stand for it, and the rest weigh 0.
    """
    sizes = np.bincount(groups)
    capped = weights * np.minimum(1, 2 * np.median(sizes) / sizes)[groups]
    if len(sizes) <= SMALL_GROUPS and len(groups) > SMALL_ROWS:
        order = np.lexsort([np.random.RandomState(0).permutation(len(groups)), groups])
        places = np.argsort(order) - (np.cumsum(sizes) - sizes)[groups]
        is_kept = places < _STAND_INS
        is_kept[np.unique(strata, return_index=True)[1]] = True
        capped *= is_kept * (sizes / np.bincount(groups, is_kept))[groups]
    return capped * (np.bincount(strata, weights)[strata] / np.bincount(strata, capped)[strata])


def _reach_of_crowds(space: "_Space", y: NDArray[Any], sample: Indices) -> float:
    """Give the usual distance within large groups of copies, or 0 if a sample has too few.

    Such rows agree in every column, and not by chance. A mere cluster must not be held out whole,
    because new rows will fall in it too.
    """
    probes, most = sample[:_N_PROBES], min(len(sample) // 2, _SEARCHED)
    if most <= _CROWD:
        return 0
    distances, nearest = space.neighbours(probes, sample, most)
    gaps = np.diff(np.log(distances[:, _CROWD - 1 :] + 1e-3), axis=1)
    gaps = np.minimum(gaps, np.log(_CLEAR_GAP))
    reaches, different, within, between = [], set(), 0.0, 0.0
    for i in np.flatnonzero(gaps.max(axis=1) > np.log(_GAP)):
        size, target = _CROWD + gaps[i].argmax(), y[probes[i]]
        crowd = np.append(probes[i], nearest[i, :size])
        if space.is_tight(crowd) and space.share_around(crowd) < size / len(sample) / 3:
            differing = (y[crowd] != target).mean()
            within += differing
            between += (y[probes] != target).mean()
            if differing < 0.1:
                reaches.append(distances[i, size - 1] + 1e-3)
                different.add(crowd.min())
    # A few crowds among many other rows are common cases, and those rows keep the members honest.
    least_share = _LEAST_SHARE if len(different) >= _MANY_CROWDS else _NEARLY_ALL
    are_many = len(reaches) >= least_share * len(probes) and len(different) > 1
    share_targets = within < _CHANCE_DIFFERENCES * between  # most rows agree on a rare outcome
    return float(np.median(reaches)) if are_many and share_targets else 0


def _pairs_within(
    reach: float, space: "_Space", y: NDArray[Any], sample: Indices, seed: int
) -> NDArray[Any]:
    """Pair each row with those of its neighbours in a sample that are so near, with its target."""
    everything, pairs = np.arange(len(y)), []
    is_whole = len(sample) == len(y)
    for cell in space.cells(seed) if is_whole else [everything]:
        distances, nearest = space.neighbours(cell, cell if is_whole else sample)
        rows, ranks = np.nonzero((distances < reach) & (y[nearest] == y[cell, None]))
        pairs.append([cell[rows], nearest[rows, ranks]])
    return np.hstack(pairs)


def _small_groups(space: "_Space", y: NDArray[Any], probes: Indices, seed: int) -> Indices:
    """Find the groups that end among a row's nearest neighbours, if the probes show any."""
    n_rows = len(y)
    distances, nearest = space.neighbours(probes, np.arange(n_rows))
    alike, n_twins, stands_out = space.twins(probes, nearest)
    others = alike[np.arange(len(probes)), n_twins]
    if stands_out.mean() >= _LEAST_SHARE and _share_targets(
        y, probes, alike[:, 0], others, stands_out
    ):
        return _linked(space, seed)
    # Among unrelated rows, the k-th step in the logarithm of the distance goes as 1 / k.
    steps = np.diff(np.log(distances + 1e-6)).mean(axis=0) * np.arange(1, nearest.shape[1])
    size = 2 + int(steps[: len(steps) // 2].argmax())
    if steps[size - 2] > _PEAK * np.median(steps):
        others = nearest[:, min(2 * size, len(steps))]
        if _share_targets(y, probes, nearest[:, 0], others, slice(None)):
            return _clustered(space, y, size, seed)
    return np.arange(n_rows)


def _share_targets(
    y: NDArray[Any], rows: Indices, twins: Indices, others: Indices, among: Any
) -> bool:
    """Tell whether twins' targets were copied. Separate observations differ as others do."""
    own = y[rows[among]]
    chance = _difference(own, y[others[among]])
    return _difference(own, y[twins[among]]) < _CHANCE_DIFFERENCES * chance


def _linked(space: "_Space", seed: int) -> Indices:
    """Group the rows that take each other for twins."""
    links, n_rows = [], len(space.points)
    for cell in space.cells(seed):
        alike, n_twins, _ = space.twins(cell, space.neighbours(cell, cell)[1])
        rows, ranks = np.nonzero(np.arange(alike.shape[1]) < n_twins[:, None])
        links.append([cell[rows], alike[rows, ranks]])
    first, second = np.hstack(links)
    graph = _graph(first, second, n_rows)
    groups = _components(graph.multiply(graph.T))
    is_chain = np.bincount(groups)[groups] > max(2 * _N_NEIGHBOURS, n_rows / 16)
    return as_codes(np.where(is_chain, n_rows + np.arange(n_rows), groups))


def _graph(first: Indices, second: Indices, n_nodes: int) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(first)), (first, second)), shape=(n_nodes, n_nodes))


def _components(graph: sparse.csr_array) -> Indices:
    from scipy.sparse.csgraph import connected_components

    return connected_components(graph, directed=False)[1]


def _clustered(space: "_Space", y: NDArray[Any], size: int, seed: int) -> Indices:
    """Group copies that blur into each other, in clusters of twice their `size`."""
    from scipy.cluster import hierarchy

    groups = np.arange(len(y))
    targets = 3 * _coordinates(
        y if is_quantity(y) else y.astype(object), np.random.RandomState(seed)
    )
    for cell in space.cells(seed):
        tree = hierarchy.ward(np.hstack([space.points[cell], targets[cell]]))
        labels = hierarchy.fcluster(tree, max(8, len(cell) // (2 * size)), "maxclust")
        groups[cell] = groups.max() + labels
    return as_codes(groups)


def _coordinates(values: NDArray[Any], rng: np.random.RandomState) -> NDArray[np.float64]:
    """Standardise numbers, or give each category a random point in a plane."""
    if values.dtype == object:
        codes = as_codes(values)
        return rng.normal(size=(codes.max() + 1, 2))[codes]
    known = values[~np.isnan(values), None]
    return np.nan_to_num(measure(known, None, centre=True).apply(values[:, None]))


def _difference(y: NDArray[Any], other: NDArray[Any]) -> float:
    return float(np.mean(abs(y - other) if is_quantity(y) else y != other))


class _Space:
    """Rows as points, to find neighbours among, and as ranks, to tell how alike two rows are."""

    def __init__(self, arrays: Sequence[NDArray[Any]], rng: np.random.RandomState) -> None:
        self.points = np.hstack([_coordinates(values, rng) for values in arrays], dtype=np.float32)
        self._columns = []
        for values in arrays:
            codes = as_codes(values)
            shares = np.bincount(codes) / len(codes)
            above = np.cumsum(shares)[codes]
            self._columns.append((above - shares[codes], above, values.dtype != object))

    def cells(self, seed: int) -> list[Indices]:
        """Divide the rows into regions, so that the search takes time in proportion to them."""
        from sklearn.cluster import MiniBatchKMeans

        n_cells = 1 + len(self.points) // _CELL
        labels = MiniBatchKMeans(n_cells, n_init=1, random_state=seed).fit_predict(self.points)
        cells = (np.flatnonzero(labels == label) for label in range(n_cells))
        return [cell for cell in cells if len(cell) >= 16]

    def neighbours(
        self, rows: Indices, among: Indices, most: int = _N_NEIGHBOURS
    ) -> tuple[NDArray[Any], Indices]:
        """Give the distances and the numbers of some rows' nearest others."""
        from sklearn.neighbors import NearestNeighbors

        n_neighbours = min(most, len(among) // 2)
        search = NearestNeighbors(n_neighbors=n_neighbours + 1, algorithm="brute")
        distances, found = search.fit(self.points[among]).kneighbors(self.points[rows])
        found = among[found]
        return distances[:, 1:], np.where(found == rows[:, None], found[:, :1], found)[:, 1:]

    def is_tight(self, rows: Indices) -> bool:
        """Tell whether some rows differ only a little in every column."""
        spreads = self.points[rows].std(axis=0)
        are_most_constant = (spreads < 1e-4).mean() >= 0.75
        return bool(spreads.max() < (_LOOSE if are_most_constant else _TIGHT))

    def share_around(self, rows: Indices) -> float:
        """Give the share of the rows that chance would put in the smallest box around some.

        That takes the columns as independent or, if there is only one, its values as even.
        """
        if self.points.shape[1] == 1:
            return float(np.ptp(self.points[rows]) / np.ptp(self.points))
        shares = [above[rows].max() - below[rows].min() for below, above, _ in self._columns]
        return float(np.prod(shares))

    def twins(self, rows: Indices, nearest: Indices) -> tuple[Indices, Indices, NDArray[np.bool_]]:
        """Sort some rows' neighbours by likeness, and count those that come before the widest gap.

        Also tell where that gap is wider than the spread of the neighbours after it.
        """
        likeness, third = self._likeness(rows[:, None], nearest), nearest.shape[1] // 3
        order = np.argsort(-likeness, axis=1, kind="stable")
        likeness = np.take_along_axis(likeness, order, axis=1)
        alike = np.take_along_axis(nearest, order, axis=1)
        gaps = -np.diff(likeness, axis=1)[:, : 2 * third]
        n_twins, least = 1 + gaps.argmax(axis=1), np.median(likeness[:, -third:], axis=1)
        return alike, n_twins, gaps.max(axis=1) > likeness[np.arange(len(rows)), n_twins] - least

    def _likeness(self, rows: Indices, others: Indices) -> NDArray[np.float64]:
        """Sum, over the columns, minus the logarithm of the share of rows that lie between two."""
        total = np.zeros(others.shape)
        for below, above, is_ordered in self._columns:
            between = np.maximum(above[rows], above[others]) - np.minimum(
                below[rows], below[others]
            )
            total -= np.log(between) * (is_ordered or below[rows] == below[others])
        return total
