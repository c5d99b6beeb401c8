"""`fit_many`: several estimators at once, on one copy of X."""

import contextlib
import contextvars
import math
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent import futures
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.exceptions import FitFailedWarning
from sklearn.utils import check_consistent_length, check_random_state, check_scalar

from nbmlp.backends.cpu.threads import thread_limit
from nbmlp.backends.crew import CREW, Crew
from nbmlp.backends.placement import Placement
from nbmlp.estimators import parameters
from nbmlp.estimators.base import BaseMLP
from nbmlp.estimators.model import KEPT, copy_with, unfitted_attributes
from nbmlp.estimators.sharing import EachX, RowsOf, SharedX, take
from nbmlp.sklearn_private import count_samples
from nbmlp.training import device_input, tables
from nbmlp.training.selection import Rows
from nbmlp.training.solvers.base import DivergenceError
from nbmlp.training.warning import warn

Outcomes = dict[int, DivergenceError | None]  # of the fits that ran, by their positions
_POLL = 0.05  # seconds; on Windows, Ctrl-C does not end a wait


def fit_many[MLP: BaseMLP](
    estimators: Iterable[MLP],
    X: Any,
    y: Any,
    rows: Iterable[Any] | None = None,
    *,
    sample_weight: Any = None,
    validation_rows: Iterable[Any] | None = None,
    n_jobs: int | None = None,
    max_time: float | None = None,
    progress: bool = False,
) -> list[MLP]:
    """Fit estimators side by side. Each gets what ``fit(X[rows], y[rows])`` would give it.

    On the CPU, whole models go to separate cores. On a GPU, small models share their launches.
    One that diverges gives a `FitFailedWarning`, unless all do. Any other error, or Ctrl-C, stops
    them all, as it would stop `fit`. Once any holds a new fit, those that got none are unfitted,
    unless they have `warm_start`.

    Parameters
    ----------
    estimators : iterable of MLPClassifier or MLPRegressor
        They may differ in any parameter. Those whose `random_state` is None, or one generator for
        several, are each given a seed from that, in order.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The inputs.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets.
    rows : iterable, default=None
        For each estimator, the positions of its training rows, a boolean mask, or None for all.
    sample_weight : array-like of shape (n_samples,), default=None
        A weight of at least zero for each row of X.
    validation_rows : iterable, default=None
        Likewise, the rows that each estimator takes as ``X_val``, or None.
    n_jobs : int, default=None
        The most cores to use in all. None takes the usable ones.
    max_time : float, default=None
        Seconds to divide among the fits, each of which runs for at least an epoch. Those whose
        turn comes later than this are left unfitted, but a warm start gets its epoch.
    progress : bool, default=False
        Whether to draw a bar that counts the finished models.

    Returns
    -------
    list
        The same estimators.
    """
    estimators = list(estimators)
    _check_arguments(estimators, n_jobs, max_time)
    if not estimators:
        return estimators
    placements = [parameters.placement(estimator) for estimator in estimators]
    n_cores = thread_limit(n_jobs)
    n_threads = min(len(estimators), *(p.most_at_once(n_cores) for p in placements))
    with contextlib.closing(Crew(len(estimators), n_threads, n_cores)) as crew:
        each_X = X if isinstance(X, EachX) else [X] * len(estimators)
        n_samples, y, sample_weight = _read_data(each_X[0], y, sample_weight, placements[0])
        trained = _read_rows("rows", rows, len(estimators), n_samples)
        held_out = _read_rows("validation_rows", validation_rows, len(estimators), n_samples)
        stop = threading.Event()
        shared = {id(own): SharedX(own, crew.tables, stop) for own in each_X}
        fits = [
            _Fit(estimator, own, other, shared[id(features)], y, sample_weight)
            for estimator, own, other, features in zip(
                estimators, trained, held_out, each_X, strict=True
            )
        ]
        _seed(fits)
        deadline = time.monotonic() + (max_time or math.inf)
        with _without_stale_fits(estimators):
            outcomes = _run(fits, crew, deadline, progress)
        _report(outcomes)
    return estimators


def _check_arguments(estimators: list[Any], n_jobs: Any, max_time: Any) -> None:
    for number, estimator in enumerate(estimators):
        if not isinstance(estimator, BaseMLP):
            raise TypeError(
                f"fit_many takes nbmlp's MLPClassifier and MLPRegressor, but estimators[{number}] "
                f"is a {type(estimator).__module__}.{type(estimator).__name__}."
            )
        with _blaming(number):
            estimator._validate_params()
    if len(set(map(id, estimators))) < len(estimators):
        raise ValueError("An estimator is listed twice. Make each with sklearn.base.clone.")
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs != 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, got {n_jobs!r}.")
    if max_time is not None:
        check_scalar(max_time, "max_time", Real, min_val=0, include_boundaries="neither")


@contextlib.contextmanager
def _blaming(number: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        error.add_note(f"This came from estimators[{number}].")
        raise


def _read_data(X: Any, y: Any, sample_weight: Any, placement: Placement) -> tuple[int, Any, Any]:
    """Count the rows, and bring y and the weights to where rows can be taken from them."""
    if y is None:
        raise ValueError("fit_many requires y to be passed, but the target y is None.")
    y = device_input.to_host(y, "y", placement)
    tables.check_structure(y, "y")
    sample_weight = device_input.to_host(sample_weight, "sample_weight", placement)
    resident = device_input.on_device(X, "X", placement)
    X = device_input.stand_in(resident) if resident else X
    if isinstance(sample_weight, Real):
        sample_weight = np.full(count_samples(X), sample_weight)
    check_consistent_length(X, y, sample_weight)
    return count_samples(X), y, sample_weight


def _read_rows(name: str, lists: Any, n_estimators: int, n_samples: int) -> list[Rows | None]:
    lists = [None] * n_estimators if lists is None else list(lists)
    if len(lists) != n_estimators:
        raise ValueError(
            f"{name} needs an entry for each of the {n_estimators} estimators, not {len(lists)}."
        )
    return [
        None if rows is None else _positions(f"{name}[{number}]", rows, n_samples)
        for number, rows in enumerate(lists)
    ]


def _positions(name: str, given: Any, n_samples: int) -> Rows:
    rows = np.arange(n_samples)[given] if isinstance(given, slice) else np.asarray(given)
    if rows.dtype == bool and rows.shape == (n_samples,):
        rows = np.flatnonzero(rows)
    if not rows.size:
        raise ValueError(f"{name} chooses no row.")
    if rows.ndim != 1 or rows.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must hold row numbers, or a boolean for each of the {n_samples} rows, but "
            f"has shape {rows.shape} and type {rows.dtype}."
        )
    if not -n_samples <= int(rows.min()) <= int(rows.max()) < n_samples:
        raise ValueError(
            f"{name} runs from {rows.min()} to {rows.max()}, but X has {n_samples} rows. Give "
            "positions, not the labels of an index."
        )
    rows = rows.astype(np.int64, copy=False)
    return rows % n_samples if rows.min() < 0 else rows


@dataclass
class _Fit:
    """One call of `fit`, on a copy of the estimator that has some parameters of its own."""

    estimator: Any
    rows: Rows | None
    validation_rows: Rows | None
    X: SharedX
    y: Any
    sample_weight: Any
    overrides: dict[str, Any] = field(default_factory=dict)

    def _data(self, rows: Rows | None) -> tuple[Any, Any, Any]:
        return RowsOf(self.X, rows), take(self.y, rows), take(self.sample_weight, rows)

    def run(self, seconds: float) -> None:
        estimator, held_out = self.estimator, {}
        if self.validation_rows is not None:
            names = "X_val", "y_val", "sample_weight_val"
            held_out = dict(zip(names, self._data(self.validation_rows), strict=True))
        if seconds < (estimator.max_time or math.inf):
            self.overrides["max_time"] = seconds
        own = {name: getattr(estimator, name) for name in self.overrides}
        fitted = copy_with(estimator, **self.overrides)
        try:
            fitted.fit(*self._data(self.rows), **held_out)
        finally:  # an interrupted fit has a result too
            estimator.__dict__ = vars(fitted) | own


def _seed(fits: list[_Fit]) -> None:
    """Threads would draw from one generator in an order that changes from run to run."""
    generators = [fit.estimator.random_state for fit in fits]
    uses = Counter(id(g) for g in generators if isinstance(g, np.random.RandomState))
    for fit, generator in zip(fits, generators, strict=True):
        if generator is None or uses[id(generator)] > 1:
            seed = check_random_state(generator).randint(np.iinfo(np.int32).max)
            fit.overrides["random_state"] = int(seed)


@contextlib.contextmanager
def _without_stale_fits(estimators: list[Any]) -> Iterator[None]:
    """Remove the older fits that would otherwise stand among new ones, and pass for them."""
    before = [vars(estimator).get(KEPT) for estimator in estimators]
    try:
        yield
    finally:
        pairs = zip(estimators, before, strict=True)
        stale = [estimator for estimator, state in pairs if vars(estimator).get(KEPT) is state]
        for estimator in stale if len(stale) < len(estimators) else ():
            if not _carries_on(estimator):
                estimator.__dict__ = unfitted_attributes(estimator)


def _carries_on(estimator: Any) -> bool:
    return bool(estimator.warm_start) and hasattr(estimator, "coefs_")


def _run(fits: list[_Fit], crew: Crew, deadline: float, progress: bool) -> Outcomes:
    """Run the fits on the crew's threads, each with its share of the time that is left."""
    config, all_queued, stop = get_config(), threading.Event(), fits[0].X.stop
    outcomes: Outcomes = {}

    def run(number: int) -> None:
        all_queued.wait()  # the pool would not wait for a thread whose start Ctrl-C interrupts
        CREW.set(crew)
        n_rounds = math.ceil((len(fits) - number) / crew.n_threads)
        seconds = (deadline - time.monotonic()) / n_rounds
        must_run = number < crew.n_threads or _carries_on(fits[number].estimator)
        try:
            if not stop.is_set() and (seconds > 0 or must_run):
                with config_context(**config), _blaming(number):
                    fits[number].run(max(seconds, math.ulp(0)))
                outcomes[number] = None
        except DivergenceError as error:
            outcomes[number] = error.with_traceback(None)  # which would keep its memory
        finally:
            crew.finish_one()

    with futures.ThreadPoolExecutor(crew.n_threads, "nbmlp") as pool:
        try:
            context = contextvars.copy_context()
            jobs = [pool.submit(context.copy().run, run, number) for number in range(len(fits))]
            all_queued.set()
            _wait_for(jobs, progress)
        finally:
            stop.set()
            all_queued.set()
    return dict(sorted(outcomes.items()))


def _wait_for(jobs: list[futures.Future[None]], progress: bool) -> None:
    from tqdm.auto import tqdm  # in a notebook, this imports the widgets

    with tqdm(total=len(jobs), unit="model", disable=not progress) as bar:
        pending = set(jobs)
        while pending:
            done, pending = futures.wait(pending, _POLL, futures.FIRST_EXCEPTION)
            for job in done:
                job.result()
            bar.update(len(done))


def _report(outcomes: Outcomes) -> None:
    diverged = {number: error for number, error in outcomes.items() if error}
    if len(diverged) == len(outcomes):
        raise diverged[0]
    if diverged:
        warn(
            f"The estimators at {list(diverged)} diverged, and are not fitted to these data. "
            f"{next(iter(diverged.values()))}",
            FitFailedWarning,
        )
