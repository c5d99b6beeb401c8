"""What a run measured for each entry, as text and as JSON."""

import json
import statistics
from dataclasses import asdict, dataclass, field

from benchmarks.features.entries import ENTRIES, LEAST_LEAD
from benchmarks.features.pairs import Pairs
from benchmarks.machine import describe_run
from nbmlp.benchmark.record import race_record
from nbmlp.benchmark.table import format_spread, format_table
from nbmlp.benchmark.timing import Race

# The shapes on which the limits and the lead over PyTorch are promised.
COST_SHAPE, LEAD_SHAPE = "deep", "default"
PEER = "pytorch"


@dataclass
class Report:
    """The results of a run.

    Attributes
    ----------
    threads : int
    dtype : str
    costs, races : dict
        ``costs[shape][entry]`` is against the plain model, and ``races[shape][entry]`` PyTorch.
    skipped, failures : list of str
        One line for a peer that could not take part, and for each failure.
    """

    threads: int
    dtype: str
    costs: dict[str, dict[str, Pairs]] = field(default_factory=dict)
    races: dict[str, dict[str, Race]] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def to_text(self) -> str:
        """Return a table for each measure on each shape."""
        method = (
            f"Whole warm fits in {self.dtype}. Threads: {self.threads}. ! marks a missed target.\n"
            "Ratios are medians; spread is (largest - smallest) / median.\n"
            "hessian_product takes all the rows at once, and its loss is the curvature it found."
        )
        costs = [_format_costs(*item) for item in self.costs.items()]
        return "\n\n".join([method, *costs, *(_format_races(*item) for item in self.races.items())])

    def to_json(self) -> str:
        """Return every measurement, with the date, hardware and versions."""
        record = {
            **describe_run(self.threads),
            "dtype": self.dtype,
            "against_plain": {
                shape: {name: _pairs_record(pairs) for name, pairs in costs.items()}
                for shape, costs in self.costs.items()
            },
            "against_pytorch": {
                shape: {name: race_record(race) for name, race in races.items()}
                for shape, races in self.races.items()
            },
            "skipped": self.skipped,
            "failures": self.failures,
        }
        return json.dumps(record, indent=2) + "\n"


def _format_ratio(ratio: float, is_missed: bool) -> str:
    return f"{'! ' * is_missed}{ratio:.2f}x"


def _format_costs(shape: str, costs: dict[str, Pairs]) -> str:
    rows = [["", "time / plain", "spread", "limit"]]
    for name, pairs in costs.items():
        limit = ENTRIES[name].limit if shape == COST_SHAPE else None
        ratio = _format_ratio(pairs.ratio(), limit is not None and pairs.ratio() > limit)
        rows.append([name, ratio, format_spread(pairs.ratios()), f"{limit:.2f}x" if limit else "-"])
    return (
        f"{shape}: {pairs.job.shape}\n"
        "Plain is ReLU with log loss or squared error, or a gradient.\n"
        f"{format_table(rows)}"
    )


def _format_races(shape: str, races: dict[str, Race]) -> str:
    rows = [["", "nbmlp us/step", f"{PEER} / nbmlp", "nbmlp loss", f"{PEER} loss"]]
    for name, race in races.items():
        step = statistics.median(race.step_times(race.reference))
        ratio = _format_ratio(
            race.ratio(PEER), shape == LEAD_SHAPE and race.ratio(PEER) < LEAST_LEAD
        )
        losses = [f"{fits[-1].loss:#.5g}" for fits in race.fits.values()]
        rows.append([name, f"{step:,.1f}", ratio, *losses])
    return f"{shape}: {race.job.shape}\n{format_table(rows)}"


def _pairs_record(pairs: Pairs) -> dict[str, object]:
    return {
        **asdict(pairs.job.shape),
        "ratio": pairs.ratio(),
        "fits": [fit._asdict() for fit in pairs.fits],
        "plain_fits": [fit._asdict() for fit in pairs.plain_fits],
    }
