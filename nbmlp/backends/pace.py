"""Choosing how many threads to use, and how many steps to run before returning to Python."""

from nbmlp.backends.crew import CREW

_LONGEST_RUN = 0.05  # seconds; Ctrl-C is seen only between runs
_TRIAL = 0.002  # seconds for which another thread count is tried
_TRIAL_SHARE = 0.01  # the share of all time that trials may waste
_SLOWEST_RATE = 5e9  # multiply-adds a second, assumed until a run has been timed


class Pace:
    """Follows measured speed: a second thread does not help on busy cores, or on distant ones.

    Parameters
    ----------
    most : int
        The largest number of threads to use, and the first to try.
    work : int
        The multiply-adds in one step.
    """

    def __init__(self, most: int, work: int) -> None:
        self._counts = sorted({most, *(2**k for k in range(most.bit_length()))})
        self._best = len(self._counts) - 1
        self._seconds = work / _SLOWEST_RATE  # for one step, on the best count
        self._trial: int | None = None
        self._direction = -1
        self._since_trial, self._wasted = 2 * _TRIAL, 0.0  # a short fit must not wait long for one

    def choose(self) -> tuple[int, int]:
        """Return the number of threads for the next run, and its largest number of steps."""
        if (crew := CREW.get()) and crew.is_stopping:
            raise KeyboardInterrupt
        self._trial, duration = None, _LONGEST_RUN
        if len(self._counts) > 1:
            # Before any trial, expect one on fewer threads to waste a step.
            wait = max(self._wasted, self._seconds) / _TRIAL_SHARE + 2 * _TRIAL - self._since_trial
            if wait <= 0:
                if not 0 <= self._best + self._direction < len(self._counts):
                    self._direction *= -1
                self._trial = self._best + self._direction
            duration = min(max(wait, _TRIAL), _LONGEST_RUN)
        threads = self._counts[self._best if self._trial is None else self._trial]
        return threads, max(1, int(duration / self._seconds))

    def record(self, n_steps: float, seconds: float) -> None:
        """Take note of how long the run that was last chosen took."""
        per_step = max(seconds, 1e-7) / n_steps
        if self._trial is None:
            self._seconds = per_step
            self._since_trial += seconds
            return
        self._since_trial, self._wasted = 0.0, max(0.0, seconds - n_steps * self._seconds)
        if per_step < self._seconds:
            self._best, self._seconds = self._trial, per_step
        else:
            self._direction *= -1
