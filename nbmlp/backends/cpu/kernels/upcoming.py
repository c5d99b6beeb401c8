"""Fetching the next batch's rows of data, a few cache lines at a time, while a product works."""

from nbmlp.backends.cpu import records
from nbmlp.backends.cpu.kernels.lanes import INT64, Lanes, Variable, select
from nbmlp.backends.cpu.target import CACHE_LINE


class Upcoming:
    """The rows that a STEP has upcoming. Gathering a batch lists them there."""

    def __init__(self, step: Lanes) -> None:
        self._step, self._builder = step, step.builder

    def _field(self, name: str) -> Lanes:
        return self._step + records.offset(records.STEP, name)

    def _read(self, name: str) -> Lanes:
        return self._field(name).load(INT64)

    def _row(self) -> Lanes:
        number = self._read("upcoming").load(INT64)
        return self._read("table") + number * self._read("table_stride")

    def _move_on(self, n_bytes: Lanes | int) -> None:
        self._field("upcoming").store(self._read("upcoming") + n_bytes)

    def _has_row(self) -> Lanes:
        return self._read("upcoming") < self._read("upcoming_end")

    def fetch(self, n_lines: int) -> None:
        """Request the next lines, if any are left."""
        with self._builder.if_then(self._has_row().value):
            row, done = self._row(), self._read("fetched")
            for line in range(n_lines):
                (row + done + line * CACHE_LINE).prefetch()
            done += n_lines * CACHE_LINE
            is_whole = done >= self._read("row_bytes") + CACHE_LINE
            self._field("fetched").store(select(is_whole, 0, done))
            self._move_on(select(is_whole, done.like(8), 0))

    def stream(self, n_steps: Lanes, otherwise: tuple[Lanes, Lanes]) -> tuple[Lanes, Lanes]:
        """Give an address, and a stride that covers a row in so many steps, if any is left."""
        start, pace = map(Variable, otherwise)
        with self._builder.if_then(self._has_row().value):
            n_bytes = self._read("row_bytes")
            start.set(self._row())
            self._move_on(8)
            pace.set(select(n_bytes < n_steps * CACHE_LINE, n_bytes // n_steps + 1, CACHE_LINE))
        return start.get(), pace.get()
