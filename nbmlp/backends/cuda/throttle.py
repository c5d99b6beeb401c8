"""Dividing a run of steps into launches that are short enough for Ctrl-C, and for a display."""

from nbmlp.backends.pace import Pace

_SPEEDUP = 4  # of one block over a slow CPU, assumed until a launch has been timed
_LATENCY = 250_000  # a slow CPU's multiply-adds in the time that the quickest step takes
_FIRST_STEPS, _GROWTH = 4, 16


class Throttle:
    """Starts with a few steps, and grows. No count of work can foresee how full sparse rows are.

    Parameters
    ----------
    multiply_adds : int
        Those of each block, in one step.
    """

    def __init__(self, multiply_adds: int) -> None:
        self._pace = Pace(1, multiply_adds // _SPEEDUP + _LATENCY)
        self._most = _FIRST_STEPS

    def choose(self) -> int:
        """Return the most steps for the next launch."""
        return min(self._pace.choose()[1], self._most)

    def record(self, n_steps: float, seconds: float) -> None:
        self._pace.record(n_steps, seconds)
        self._most = max(self._most, int(_GROWTH * n_steps))
