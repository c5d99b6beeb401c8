"""Everything that one run measured, as text and as JSON."""

import json
import statistics
from dataclasses import asdict, dataclass, field

from benchmarks import startup
from benchmarks.cases.run import Times, format_cases
from benchmarks.machine import describe_run
from benchmarks.shapes import GPU_AVERAGED
from nbmlp.benchmark.table import format_method, format_race, format_spread, format_table
from nbmlp.benchmark.timing import Race, median_ratio

BEST_PEER = "best peer"


@dataclass
class Report:
    """The results of a run.

    Attributes
    ----------
    threads, repeats : int
    gpu : str or None
        The GPU's model, or None if the run was on the CPU.
    timed_once : list of str
        The peers that were timed once, whatever `repeats` is.
    races : dict
        ``races[dtype][shape]`` is a `Race` that has times.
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
    timed_once: list[str] = field(default_factory=list)
    races: dict[str, dict[str, Race]] = field(default_factory=dict)
    startup: dict[str, list[float]] = field(default_factory=dict)
    cases: Times = field(default_factory=dict)
    peak_rate: float | None = None
    peak_shares: dict[str, float] = field(default_factory=dict)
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
        """Return each peer's time as a multiple of nbmlp's, on each shape that it finished.

        On a GPU, `BEST_PEER` comes last, and stands for the fastest peer on each shape.
        """
        ratios: dict[str, dict[str, float]] = {}
        for shape, race in self.races[dtype].items():
            for name in race.fits:
                if name != race.reference:
                    ratios.setdefault(name, {})[shape] = race.ratio(name)
        for shape, race in self.races[dtype].items():
            if self.gpu is not None and (best := race.best_peer()):
                ratios.setdefault(BEST_PEER, {})[shape] = race.ratio(best)
        return ratios

    def averaged_shapes(self, dtype: str) -> list[str]:
        """Return the shapes that `geometric_means` covers."""
        return [shape for shape in self.races[dtype] if self.gpu is None or shape in GPU_AVERAGED]

    def geometric_means(self, dtype: str) -> dict[str, float]:
        """Return the geometric mean of each peer's `ratios` over the `averaged_shapes`."""
        shapes = self.averaged_shapes(dtype)
        return {
            name: statistics.geometric_mean(averaged)
            for name, ratios in self.ratios(dtype).items()
            if (averaged := [ratios[shape] for shape in shapes if shape in ratios])
        }

    def to_text(self) -> str:
        """Return a table for each race, a summary for each dtype, and the start-up times."""
        sections = [self._format_method()]
        for races in self.races.values():
            sections += [f"{shape}: {format_race(race)}" for shape, race in races.items()]
        sections += [self._format_summary(dtype) for dtype in self.races if self.ratios(dtype)]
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
            "races": {
                dtype: {shape: race_record(race) for shape, race in races.items()}
                for dtype, races in self.races.items()
            },
            "geometric_means": {dtype: self.geometric_means(dtype) for dtype in self.races},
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
                "averaged_shapes": {dtype: self.averaged_shapes(dtype) for dtype in self.races},
            }
        return json.dumps(record, indent=2) + "\n"

    def _format_method(self) -> str:
        lines = [format_method(self.threads, self.repeats)]
        if self.gpu is not None:
            lines.append(f"On {self.gpu}, transfers included. Peers multiply float32 as TF32.")
        if self.timed_once:
            lines.append(f"Timed only once, to save time: {', '.join(self.timed_once)}.")
        return "\n".join(lines)

    def _format_summary(self, dtype: str) -> str:
        shapes, means = self.races[dtype], self.geometric_means(dtype)
        rows = [["", *shapes, "geometric mean"]]
        for name, ratios in self.ratios(dtype).items():
            cells = [f"{ratios[shape]:.2f}x" if shape in ratios else "failed" for shape in shapes]
            rows.append([name, *cells, f"{means[name]:.2f}x" if name in means else "-"])
        summary = f"Time as a multiple of nbmlp's, {dtype}\n{format_table(rows)}"
        if self.gpu is not None and means:
            summary += f"\nThe geometric mean covers {', '.join(self.averaged_shapes(dtype))}."
        return summary

    def _format_startup(self) -> str:
        rows = [["", "seconds", "spread", f"time / {startup.REFERENCE}"]]
        for name, seconds in self.startup.items():
            median = statistics.median(seconds)
            ratio = median_ratio(seconds, self.startup[startup.REFERENCE])
            rows.append([name, f"{median:.2f}", format_spread(seconds), f"{ratio:.2f}x"])
        return f"A whole process that imports, fits 150 rows and predicts\n{format_table(rows)}"


def race_record(race: Race) -> dict[str, object]:
    """Return a race's shape and every fit, for JSON."""
    contestants = {
        name: {
            "microseconds_per_step": statistics.median(race.step_times(name)),
            "ratio": race.ratio(name),
            "fits": [fit._asdict() for fit in fits],
        }
        for name, fits in race.fits.items()
    }
    record = {**asdict(race.job.shape), "contestants": contestants}
    if race.job.gpu is not None:
        best = race.best_peer()
        record |= {
            "device": race.job.device,
            "precision": race.job.precision,
            "best_peer": best,
            "best_peer_ratio": None if best is None else race.ratio(best),
        }
    return record
