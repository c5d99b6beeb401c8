"""Dealing the rows of every partition into shards, each a random sample that one task trains on.

A partition becomes a block of shape (shards, rows, columns), and Dask's `rechunk` turns blocks that
span the shards into blocks that span the partitions. A row holds X, the encoded y and the weight.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask
import dask.array as da
import distributed
import numpy as np
from numpy.typing import NDArray

from nbmlp.dask.cluster import Cluster, Parcel
from nbmlp.dask.partitions import Partition
from nbmlp.training.options import Data

_SHARD_BYTES = 2**24  # a task holds a few times this
MOST_STEPS = 2000  # in a round, so that the replicas' weights stay near enough to average
# Dask's other way needs far fewer tasks, but buffers up to a gigabyte on each worker.
_MOST_FOR_TASKS = 1000  # partitions or shards
_PADDING = -1  # as a weight


class Layout(NamedTuple):
    """The columns of a row, and whether any weight differs from 1."""

    n_features: int
    n_targets: int
    dtype: np.dtype[Any]
    has_weights: bool

    @property
    def width(self) -> int:
        return self.n_features + self.n_targets + 1


class Shard(NamedTuple):
    """A future of `Data`, with its replica, its place among that one's shards, and its totals."""

    data: Any
    replica: int
    turn: int
    n_rows: int
    weight: float


def deal(
    cluster: Cluster,
    partitions: Sequence[tuple[Any, int]],
    encode: Callable[[Partition], Data],
    layout: Layout,
    batch_size: int,
    seed: int,
    cuts: Sequence[float],
) -> list[list[Shard]]:
    """Shuffle partitions, each with its length. List the shards of each share between `cuts`."""
    most_rows = min(_SHARD_BYTES / (layout.width * layout.dtype.itemsize), MOST_STEPS * batch_size)
    n_rows = sum(length for _, length in partitions)
    n_turns = math.ceil(n_rows / cluster.n_replicas / max(most_rows, batch_size))
    places = list(itertools.product(range(cluster.n_replicas), range(n_turns)))
    blocks = _shuffle(cluster, partitions, cluster.share(encode), layout, len(places), seed)
    groups = [
        [
            cluster.submit(_collect, block, layout, (seed, *place), share, replica=place[0])
            for block, place in zip(blocks, places, strict=True)
        ]
        for share in itertools.pairwise(cuts)
    ]
    del blocks  # so that each is freed once it has been collected
    totals = cluster.client.gather([[cluster.submit(_total, data) for data in g] for g in groups])
    return [
        [
            Shard(data, *place, *total)
            for data, place, total in zip(group, places, sums, strict=True)
        ]
        for group, sums in zip(groups, totals, strict=True)
    ]


def _shuffle(
    cluster: Cluster,
    partitions: Sequence[tuple[Any, int]],
    encoder: Any,
    layout: Layout,
    n_shards: int,
    seed: int,
) -> list[Any]:
    """Start the shuffle, and list a future of each shard's block."""
    blocks, start = [], 0
    for partition, n_rows in partitions:
        block = dask.delayed(_spread)(partition, encoder, layout, n_rows, start, n_shards, seed)
        shape = n_shards, math.ceil(n_rows / n_shards), layout.width
        blocks.append(da.from_delayed(block, shape, layout.dtype))
        start += n_rows
    method = "tasks" if max(n_shards, len(blocks)) <= _MOST_FOR_TASKS else "p2p"
    whole = da.concatenate(blocks, axis=1)
    regrouped = whole.rechunk((1, -1, -1), block_size_limit=_SHARD_BYTES, method=method)
    futures = cluster.keep(distributed.futures_of(cluster.client.persist(regrouped)))
    return sorted(futures, key=lambda future: future.key)


def _spread(
    partition: Partition,
    encoder: Parcel[Callable[[Partition], Data]],
    layout: Layout,
    n_rows: int,
    start: int,
    n_shards: int,
    seed: int,
) -> NDArray[Any]:
    """Deal a partition's rows like cards, beginning where the previous partition left off."""
    if len(partition.X) != n_rows:
        raise ValueError(
            f"Partition {partition.number} had {n_rows} rows, and now has {len(partition.X)}. It "
            "is read twice, so it must not change: give any sampling a seed, or persist it."
        )
    X, y, weights = encoder.open()(partition)
    turns = np.random.default_rng([0, seed, partition.number]).permutation(n_rows)
    places = (start + turns) % n_shards, turns // n_shards
    block = np.full((n_shards, math.ceil(n_rows / n_shards), layout.width), _PADDING, layout.dtype)
    block[*places, : layout.n_features], block[*places, layout.n_features : -1] = X, y
    block[*places, -1] = weights
    return block


def _collect(
    block: NDArray[Any], layout: Layout, seed: tuple[int, ...], share: tuple[float, float]
) -> Data:
    table, rng = block[0], np.random.default_rng([1, *seed])
    rows = rng.permutation(np.flatnonzero(table[:, -1] != _PADDING))
    rows = np.sort(rows[math.ceil(share[0] * len(rows)) : math.ceil(share[1] * len(rows))])
    X, y = table[rows, : layout.n_features], table[rows, layout.n_features : -1]
    return Data(X, y, table[rows, -1] if layout.has_weights else None)


def _total(data: Data) -> tuple[int, float]:
    n_rows, weights = len(data.y), data.sample_weight
    return n_rows, n_rows if weights is None else float(weights.sum(dtype=float))
