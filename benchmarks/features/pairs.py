"""A job's time as a multiple of the plain model's, on a machine whose speed drifts."""

import statistics
from typing import NamedTuple

from benchmarks.features.entries import plain
from nbmlp.benchmark.job import Job
from nbmlp.benchmark.worker import Fit, Worker


class Pairs(NamedTuple):
    """Fits of a job and of its plain model. Those at the same index ran back to back."""

    job: Job
    fits: list[Fit]
    plain_fits: list[Fit]

    def ratios(self) -> list[float]:
        """Return the job's time over the plain model's, for each pair."""
        return [a.seconds / b.seconds for a, b in zip(self.fits, self.plain_fits, strict=True)]

    def ratio(self) -> float:
        """Return the median of `ratios`."""
        return statistics.median(self.ratios())


def run_pairs(job: Job, worker: Worker, n_pairs: int) -> Pairs:
    """Time `n_pairs` pairs after an untimed one, or raise `ContestantError`.

    Both run in one process, so they need no pause between them, in which the speed could change.
    """
    pairs = Pairs(job, [], [])
    turns = [(job, pairs.fits), (plain(job), pairs.plain_fits)]
    for turn, _ in turns:
        worker.fit(turn.warm_up())
    for _ in range(n_pairs):
        turns.reverse()  # so that a steady drift favours neither
        for turn, fits in turns:
            fits.append(worker.fit(turn))
    return pairs
