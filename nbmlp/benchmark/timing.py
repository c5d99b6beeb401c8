"""Interleaved timing of several contestants on the same job."""

import statistics
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field

from nbmlp.benchmark.job import Job
from nbmlp.benchmark.worker import ContestantError, Fit, Worker

# Idle BLAS and OpenMP threads spin for up to this long, on cores that the next contestant needs.
PAUSE_SECONDS = 0.2


@dataclass
class Race:
    """What each contestant did on one job.

    Attributes
    ----------
    job : Job
    reference : str
        The contestant that the others are compared with.
    fits : dict of str to list of Fit
        The timed fits of each contestant that finished them all.
    failures : dict of str to str
        What went wrong for each contestant that failed.
    """

    job: Job
    reference: str
    fits: dict[str, list[Fit]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def step_times(self, name: str) -> list[float]:
        """Return the time of each of a contestant's fits, in microseconds per step."""
        return [1e6 * fit.seconds / self.job.shape.steps for fit in self.fits[name]]

    def ratio(self, name: str) -> float:
        """Return a contestant's median time as a multiple of the reference's."""
        return median_ratio(self.step_times(name), self.step_times(self.reference))

    def best_peer(self) -> str | None:
        """Return the fastest finisher other than the reference, if there is one."""
        peers = (name for name in self.fits if name != self.reference)
        return min(peers, key=self.ratio, default=None)


def median_ratio(times: Sequence[float], reference: Sequence[float]) -> float:
    """Return the median of `times` over the median of `reference`."""
    return statistics.median(times) / statistics.median(reference)


@contextmanager
def start_workers(contestants: Mapping[str, str], threads: int) -> Iterator[dict[str, Worker]]:
    """Give each named contestant a `Worker`, and end them all on leaving the block."""
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(closing(Worker(contestant, threads)))
            for name, contestant in contestants.items()
        }


def run_race(
    job: Job,
    workers: Mapping[str, Worker],
    repeats: int,
    advance: Callable[[], object] = lambda: None,
    timed_once: Collection[str] = (),
    pause: float | None = None,
) -> Race:
    """Time `repeats` fits of each contestant, taking turns so that drift affects them alike.

    An untimed round of one epoch comes first, to import, compile and start threads.

    Parameters
    ----------
    job : Job
    workers : mapping of str to Worker
        The first is the reference. If it fails the race ends, with no times; any other contestant
        that fails drops out.
    repeats : int
    advance : callable, optional
        Called after each of the ``(repeats + 1) * len(workers)`` turns.
    timed_once : collection of str, optional
        Contestants so slow that they sit out every timed round but the first.
    pause : float, optional
        The seconds to wait after each fit, if not `PAUSE_SECONDS`.

    Returns
    -------
    Race
    """
    race = Race(job, reference=next(iter(workers)))
    fits: dict[str, list[Fit]] = {name: [] for name in workers}
    for number, turn in enumerate([job.warm_up()] + [job] * repeats):
        for name, worker in workers.items():
            sits_out = number > 1 and name in timed_once
            try:
                if name not in race.failures and not sits_out:
                    fits[name].append(worker.fit(turn))
                    time.sleep(PAUSE_SECONDS if pause is None else pause)
            except ContestantError as error:
                race.failures[name] = str(error)
                if name == race.reference:
                    return race
            advance()
    race.fits = {name: fits[name][1:] for name in workers if name not in race.failures}
    return race
