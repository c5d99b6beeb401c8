"""Everything that one run measured, as text and as JSON."""

import json
import statistics
from dataclasses import dataclass, field

from benchmarks import startup
from benchmarks.cases.run import Times, format_cases
from benchmarks.machine import describe_run
from benchmarks.shapes import GPU_AVERAGED
from nbmlp.benchmark.record import race_record
from nbmlp.benchmark.table import format_method, format_race, format_spread, format_table
from nbmlp.benchmark.timing import Race, median_ratio

BEST_PEER = "best peer"
Races = dict[str, Race]  # by the name of the shape or real job


@dataclass
class Report:
    """The results of a run.

    Attributes
    ----------
    threads, repeats : int
    gpu : str or None
        The GPU's model, or None if the run was on the CPU.
    activation : str
        That of the hidden layers, in every race.
    timed_once : list of str
        The peers that were timed once, whatever `repeats` is.
    races, real_races : dict
        ``races[dtype][shape]`` is a `Race` that has times, on synthetic data. `real_races` holds
        the real jobs in the same way.
    startup : dict of str to list of float
        The seconds of each start-up case, if they were measured.
    cases : dict
        The seconds of a unit of each other kind of work, by library.
    peak_rate, peak_shares
        The cores' float32 multiply-adds a second, and the share of that which each fit reaches.
    skipped, failures : list of str
        One line for each peer that could not take part, and for each failure.
    """

    threads: int
    repeats: int
    gpu: str | None = None
    activation: str = "relu"
    timed_once: list[str] = field(default_factory=list)
    races: dict[str, Races] = field(default_factory=dict)
    real_races: dict[str, Races] = field(default_factory=dict)
    startup: dict[str, list[float]] = field(default_factory=dict)
    cases: Times = field(default_factory=dict)
    peak_rate: float | None = None
    peak_shares: dict[str, float] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def add(self, shape: str, race: Race) -> None:
        """Record a race's times and failures under the name of its shape."""
        dtype, is_real = race.job.dtype, race.job.files is not None
        if race.fits:
            (self.real_races if is_real else self.races).setdefault(dtype, {})[shape] = race
        for name, message in race.failures.items():
            self.failures.append(f"{name} failed on {_label(shape, race)} in {dtype}: {message}")

    def tables(self) -> dict[str, Races]:
        """Return each group of races that has a geometric mean of its own, by its heading."""
        real = {f"real jobs, {dtype}": races for dtype, races in self.real_races.items()}
        return real | {f"synthetic shapes, {dtype}": races for dtype, races in self.races.items()}

    def ratios(self, races: Races) -> dict[str, dict[str, float]]:
        """Return each peer's time as a multiple of nbmlp's, on each shape that it finished.

        On a GPU, `BEST_PEER` comes last, and stands for the fastest peer on each shape.
        """
        ratios: dict[str, dict[str, float]] = {}
        for shape, race in races.items():
            for name in race.fits:
                if name != race.reference:
                    ratios.setdefault(name, {})[shape] = race.ratio(name)
        for shape, race in races.items():
            if self.gpu is not None and (best := race.best_peer()):
                ratios.setdefault(BEST_PEER, {})[shape] = race.ratio(best)
        return ratios

    def averaged_shapes(self, races: Races) -> list[str]:
        """Return the shapes that `geometric_means` covers."""
        return [shape for shape in races if self.gpu is None or shape in GPU_AVERAGED]

    def geometric_means(self, races: Races) -> dict[str, float]:
        """Return the geometric mean of each peer's `ratios` over the `averaged_shapes`."""
        shapes = self.averaged_shapes(races)
        return {
            name: statistics.geometric_mean(averaged)
            for name, ratios in self.ratios(races).items()
            if (averaged := [ratios[shape] for shape in shapes if shape in ratios])
        }

    def to_text(self) -> str:
        """Return a table for each race, a summary of each of `tables`, and the start-up times."""
        sections = [self._format_method()]
        for races in self.tables().values():
            sections += [f"{_label(name, r)}: {format_race(r)}" for name, r in races.items()]
        for heading, races in self.tables().items():
            if self.ratios(races):
                sections.append(self._format_summary(heading, races))
        if self.startup:
            sections.append(self._format_startup())
        if self.cases:
            sections.append(format_cases(self.cases))
        if self.peak_rate and self.peak_shares:
            rows = [[name, f"{share:.0%}"] for name, share in self.peak_shares.items()]
            title = f"The peak is {2e-9 * self.peak_rate:.0f} GFLOP/s in float32. Fits reach"
            sections.append(f"{title}\n{format_table(rows)}")
        return "\n\n".join(sections)

    def to_json(self) -> str:
        """Return every measurement, with the date, hardware and versions."""
        record = {
            **describe_run(self.threads),
            "repeats": self.repeats,
            "activation": self.activation,
            "races": _records(self.races),
            "geometric_means": self._means_by_dtype(self.races),
            "real_races": _records(self.real_races),
            "real_geometric_means": self._means_by_dtype(self.real_races),
            "startup_seconds": self.startup,
            "case_seconds": self.cases,
            "peak_multiply_adds_per_second": self.peak_rate,
            "peak_shares": self.peak_shares,
            "skipped": self.skipped,
            "failures": self.failures,
        }
        if self.gpu is not None:
            record |= {
                "gpu": self.gpu,
                "timed_once": self.timed_once,
                "averaged_shapes": {
                    dtype: self.averaged_shapes(races) for dtype, races in self.races.items()
                },
            }
        return json.dumps(record, indent=2) + "\n"

    def _means_by_dtype(self, by_dtype: dict[str, Races]) -> dict[str, dict[str, float]]:
        return {dtype: self.geometric_means(races) for dtype, races in by_dtype.items()}

    def _format_method(self) -> str:
        lines = [format_method(self.threads, self.repeats), f"Activation: {self.activation}."]
        if self.gpu is not None:
            lines.append(f"On {self.gpu}, transfers included. Peers multiply float32 as TF32.")
        if self.timed_once:
            lines.append(f"Timed only once, to save time: {', '.join(self.timed_once)}.")
        return "\n".join(lines)

    def _format_summary(self, heading: str, races: Races) -> str:
        means = self.geometric_means(races)
        rows = [["", *races, "geometric mean"]]
        for name, ratios in self.ratios(races).items():
            cells = [f"{ratios[shape]:.2f}x" if shape in ratios else "failed" for shape in races]
            rows.append([name, *cells, f"{means[name]:.2f}x" if name in means else "-"])
        summary = f"Time as a multiple of nbmlp's, {heading}\n{format_table(rows)}"
        if self.gpu is not None and means:
            summary += f"\nThe geometric mean covers {', '.join(self.averaged_shapes(races))}."
        return summary

    def _format_startup(self) -> str:
        rows = [["", "seconds", "spread", f"time / {startup.REFERENCE}"]]
        for name, seconds in self.startup.items():
            median = statistics.median(seconds)
            ratio = median_ratio(seconds, self.startup[startup.REFERENCE])
            rows.append([name, f"{median:.2f}", format_spread(seconds), f"{ratio:.2f}x"])
        return f"A whole process that imports, fits 150 rows and predicts\n{format_table(rows)}"


def _label(name: str, race: Race) -> str:
    return name if race.job.files is None else f"real {name}"


def _records(by_dtype: dict[str, Races]) -> dict[str, dict[str, object]]:
    return {
        dtype: {name: race_record(race) for name, race in races.items()}
        for dtype, races in by_dtype.items()
    }
