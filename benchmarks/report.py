"""Everything that one run measured, as text and as JSON."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime

from benchmarks import startup
from benchmarks.machine import describe_machine
from nbmlp.benchmark.table import format_method, format_race, format_spread, format_table
from nbmlp.benchmark.timing import Race, median_ratio


@dataclass
class Report:
    """The results of a run.

    Attributes
    ----------
    threads, repeats : int
    races : dict
        ``races[dtype][shape]`` is a `Race` that has times.
    startup : dict of str to list of float
        The seconds of each start-up case, if they were measured.
    skipped, failures : list of str
        One line for each peer that is not installed, and for each failure.
    """

    threads: int
    repeats: int
    races: dict[str, dict[str, Race]] = field(default_factory=dict)
    startup: dict[str, list[float]] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def add(self, shape: str, race: Race) -> None:
        """Record a race's times and failures under the name of its shape."""
        dtype = race.job.dtype
        if race.fits:
            self.races.setdefault(dtype, {})[shape] = race
        for name, message in race.failures.items():
            self.failures.append(f"{name} failed on {shape} in {dtype}: {message}")

    def ratios(self, dtype: str) -> dict[str, dict[str, float]]:
        """Return each peer's time as a multiple of nbmlp's, on each shape that it finished."""
        ratios: dict[str, dict[str, float]] = {}
        for shape, race in self.races[dtype].items():
            for name in race.fits:
                if name != race.reference:
                    ratios.setdefault(name, {})[shape] = race.ratio(name)
        return ratios

    def geometric_means(self, dtype: str) -> dict[str, float]:
        """Return the geometric mean of each peer's `ratios`."""
        return {
            name: statistics.geometric_mean(ratios.values())
            for name, ratios in self.ratios(dtype).items()
        }

    def to_text(self) -> str:
        """Return a table for each race, a summary for each dtype, and the start-up times."""
        sections = [format_method(self.threads, self.repeats)]
        for races in self.races.values():
            sections += [f"{shape}: {format_race(race)}" for shape, race in races.items()]
        sections += [self._format_summary(dtype) for dtype in self.races if self.ratios(dtype)]
        if self.startup:
            sections.append(self._format_startup())
        return "\n\n".join(sections)

    def to_json(self) -> str:
        """Return every measurement, with the date, hardware and versions."""
        record = {
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "machine": describe_machine(),
            "threads": self.threads,
            "repeats": self.repeats,
            "races": {
                dtype: {shape: _race_record(race) for shape, race in races.items()}
                for dtype, races in self.races.items()
            },
            "geometric_means": {dtype: self.geometric_means(dtype) for dtype in self.races},
            "startup_seconds": self.startup,
            "skipped": self.skipped,
            "failures": self.failures,
        }
        return json.dumps(record, indent=2) + "\n"

    def _format_summary(self, dtype: str) -> str:
        shapes, means = self.races[dtype], self.geometric_means(dtype)
        rows = [["", *shapes, "geometric mean"]]
        for name, ratios in self.ratios(dtype).items():
            cells = [f"{ratios[shape]:.2f}x" if shape in ratios else "failed" for shape in shapes]
            rows.append([name, *cells, f"{means[name]:.2f}x"])
        return f"Time as a multiple of nbmlp's, {dtype}\n{format_table(rows)}"

    def _format_startup(self) -> str:
        rows = [["", "seconds", "spread", f"time / {startup.REFERENCE}"]]
        for name, seconds in self.startup.items():
            median = statistics.median(seconds)
            ratio = median_ratio(seconds, self.startup[startup.REFERENCE])
            rows.append([name, f"{median:.2f}", format_spread(seconds), f"{ratio:.2f}x"])
        return f"A whole process that imports, fits 150 rows and predicts\n{format_table(rows)}"


def _race_record(race: Race) -> dict[str, object]:
    contestants = {
        name: {
            "microseconds_per_step": statistics.median(race.step_times(name)),
            "ratio": race.ratio(name),
            "fits": [fit._asdict() for fit in fits],
        }
        for name, fits in race.fits.items()
    }
    return {**asdict(race.job.shape), "contestants": contestants}
