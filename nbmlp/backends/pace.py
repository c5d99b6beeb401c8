"""Choosing how many threads to use, and how many steps to run before returning to Python."""

_LONGEST_RUN = 0.05  # seconds; Ctrl-C is seen only between runs
_TRIAL = 0.002  # seconds for which another thread count is tried
_TRIAL_SHARE = 0.01  # the share of all time that trials may waste
_SLOWEST_RATE = 5e9  # multiply-adds a second, assumed until a run has been timed


def _counts_up_to(most: int) -> list[int]:
    """List the numbers of threads to try: each up to 4, then every even one, and from 16 fewer."""
    steps = (1 if n <= 4 else 2 if n <= 16 else 4 if n <= 32 else 8 for n in range(1, most))
    return [*(n for n, step in enumerate(steps, 1) if n % step == 0), most]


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
        self._counts = _counts_up_to(most)
        self._best = most
        self._seconds = work / _SLOWEST_RATE  # for one step, on the best count
        self._trial: int | None = None
        self._n_failures = 0  # trials since the best count last changed
        self._since_trial, self._wasted = 2 * _TRIAL, 0.0  # a short fit must not wait long for one

    def choose(self) -> tuple[int, int]:
        """Return the number of threads for the next run, and its largest number of steps."""
        self._trial, duration = None, _LONGEST_RUN
        if len(self._counts) > 1:
            # Before any trial, expect one on fewer threads to waste a step.
            wait = max(self._wasted, self._seconds) / _TRIAL_SHARE + 2 * _TRIAL - self._since_trial
            if wait <= 0:
                # The nearest first, but all in turn: a chip with slow cores has several optima.
                others = sorted(self._counts, key=lambda count: abs(count - self._best))[1:]
                self._trial = others[self._n_failures % len(others)]
            duration = min(max(wait, _TRIAL), _LONGEST_RUN)
        threads = self._trial or self._best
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
            self._best, self._seconds, self._n_failures = self._trial, per_step, 0
        else:
            self._n_failures += 1
