"""Whatever follows a fit from epoch to epoch: the clock, the progress bar and callbacks."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from nbmlp.backends.cache import on_compile
from nbmlp.estimators.sharing import take
from nbmlp.sklearn_private import CallbackTasks
from nbmlp.training.monitor import Monitor, Watcher

# Makes a copy of the estimator that is fitted as far as a monitor's last epoch.
Copier = Callable[[Monitor], Any]


class Deadline(Watcher):
    """Stops after the first epoch that ends too late."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._start = seconds, time.monotonic()

    def after_epoch(self, monitor: Monitor) -> bool:
        if is_late := time.monotonic() - self._start >= self._seconds:
            monitor.log(f"Reached max_time={self._seconds}. Stopping.")
        return bool(is_late)


class ProgressBar(Watcher):
    """Draws a bar from the first epoch on, so that compiling does not count as its pace."""

    def __init__(self, n_epochs: int, cleanup: contextlib.ExitStack) -> None:
        self._n_epochs, self._cleanup = n_epochs, cleanup
        self._bar: Any = None

    def before_epoch(self) -> None:
        if self._bar is None:
            from tqdm.auto import tqdm  # in a notebook, this imports the widgets

            self._bar = self._cleanup.enter_context(tqdm(total=self._n_epochs, unit="epoch"))

    def after_epoch(self, monitor: Monitor) -> bool:
        figures = {"loss": monitor.losses[-1]}
        if monitor.validations:
            figures["validation"] = monitor.validations[-1].score
        self._bar.set_postfix(figures, refresh=False)
        self._bar.update()
        return False


class Callback(Watcher):
    """Calls the user's function with the model."""

    def __init__(self, function: Callable[[Any], object], snapshot: Copier) -> None:
        if not callable(function):
            raise TypeError(f"callback must be a function of the model, got {function!r}.")
        self._function, self._snapshot = function, snapshot

    def after_epoch(self, monitor: Monitor) -> bool:
        return bool(self._function(self._snapshot(monitor)))


class ScikitLearnCallbacks(Watcher):
    """Reports each epoch as a task to the callbacks that `set_callbacks` was given."""

    def __init__(self, tasks: CallbackTasks, snapshot: Copier) -> None:
        self._tasks, self._snapshot = tasks, snapshot

    def before_epoch(self) -> None:
        self._tasks.begin("epoch")

    def after_epoch(self, monitor: Monitor) -> bool:
        return self._tasks.end(lambda: self._snapshot(monitor).__dict__)


@contextlib.contextmanager
def watchers_of(
    estimator: Any,
    snapshot: Copier,
    callback: Callable[[Any], object] | None,
    data: tuple[Any, Any, Any],
    held_out: tuple[Any, Any, Any] | None,
) -> Iterator[list[Watcher]]:
    """Set up the watchers of one call of `fit`. `data` and `held_out` are X, y and weights."""
    with contextlib.ExitStack() as cleanup:
        watchers: list[Watcher] = []
        if estimator.max_time is not None:
            watchers.append(Deadline(estimator.max_time))
        if estimator.progress:
            watchers.append(ProgressBar(int(estimator.max_iter), cleanup))
        if callback is not None:
            watchers.append(Callback(callback, snapshot))
        tasks = None
        if CallbackTasks.are_wanted(estimator):
            X, y, weights = data
            X_val, y_val, weights_val = held_out or (None, None, None)
            tasks = CallbackTasks(
                estimator,
                int(estimator.max_iter),
                take(X, None),
                y,
                sample_weight=weights,
                X_val=take(X_val, None),
                y_val=y_val,
                sample_weight_val=weights_val,
            )
            watchers.append(ScikitLearnCallbacks(tasks, snapshot))
        yield watchers
        if tasks:
            tasks.end(dict)


@contextlib.contextmanager
def announcing_compilation() -> Iterator[None]:
    """Explain the wait, once, if a kernel is not in the cache."""

    @functools.cache
    def announce() -> None:
        print("nbmlp is compiling kernels for this model; later fits reuse them.", file=sys.stderr)

    token = on_compile.set(announce)
    try:
        yield
    finally:
        on_compile.reset(token)
