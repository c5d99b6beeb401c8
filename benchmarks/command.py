"""``python -m benchmarks``: choose the jobs and peers, run them, and save the results."""

import argparse
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from tqdm import tqdm

from benchmarks import startup
from benchmarks.cases import run as cases
from benchmarks.peers import PEERS
from benchmarks.real import REAL_JOBS
from benchmarks.report import Report
from benchmarks.shapes import GPU_PRECISIONS, SHAPES, parse_shape, standard_shapes
from nbmlp import DeviceError
from nbmlp.backends.cpu.target import host
from nbmlp.backends.placement import PRECISIONS
from nbmlp.benchmark import options
from nbmlp.benchmark.contestants import CONTESTANTS
from nbmlp.benchmark.files import DataFiles
from nbmlp.benchmark.job import DTYPES, Job, Shape
from nbmlp.benchmark.timing import run_race, start_workers
from nbmlp.benchmark.worker import ContestantDeviceError, ContestantError, Worker

RESULTS = Path(__file__).parent / "results"
_TRIAL_SHAPE = Shape((4, 4, 3), batch_size=4, steps_per_epoch=2, epochs=1)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the benchmarks. Return 0, 1 if a contestant or the GPU failed, or 130 after Ctrl-C."""
    parser = _make_parser()
    arguments = parser.parse_args(argv)
    try:
        _check_choices(arguments)
        jobs = _chosen_jobs(arguments)
        threads = options.chosen_threads(arguments)
        gpu = options.chosen_gpu_name(arguments)
        report = Report(threads, arguments.repeats, gpu, arguments.activation)
        output = arguments.output or (RESULTS if report.gpu is None else RESULTS / "cuda")
        output.mkdir(parents=True, exist_ok=True)
    except DeviceError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except (ValueError, OSError, argparse.ArgumentTypeError) as error:
        parser.error(str(error))
    try:
        contestants = _installed_contestants(report, arguments.peers, arguments.device)
        with tempfile.TemporaryDirectory() as scratch:
            real_jobs = _real_jobs(report, arguments, Path(scratch))
            _measure_fits(report, real_jobs + jobs, contestants, arguments.device)
        if arguments.startup and arguments.only is None and report.gpu is None:
            _measure_startup(report)
        if report.gpu is None:
            _measure_cases(report, arguments)
    except KeyboardInterrupt:
        return 130
    print(report.to_text(), end="\n\n")
    _save(report, output)
    for failure in report.failures:
        print(f"error: {failure}", file=sys.stderr)
    return 1 if report.failures else 0


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Time nbmlp beside scikit-learn, JAX and PyTorch."
    )
    options.add_device_argument(parser)
    parser.add_argument(
        "--only",
        choices=("real", "synthetic"),
        help="run just the real jobs or just the shapes, with no start-up times or other cases",
    )
    parser.add_argument(
        "--jobs",
        nargs="*",
        choices=REAL_JOBS,
        help="jobs on real data, for the CPU (default: all, or none if --shapes is given)",
    )
    parser.add_argument(
        "--shapes",
        nargs="*",
        metavar="SHAPE",
        help=f"any of {', '.join(SHAPES)} and, on a GPU, large (default: all, or none if "
        "--jobs is given), "
        "or LAYERS[:BATCH] such as 54,256,7:128",
    )
    parser.add_argument(
        "--cases",
        nargs="*",
        choices=(*cases.GROUPS, "peak"),
        help="other work to time on the CPU (default: all, or none with --shapes or --jobs)",
    )
    parser.add_argument(
        "--data",
        type=Path,
        default=Path(),
        metavar="FOLDER",
        help="where adult, covertype_50k, letter and newsgroups20 are, each as NAME.csv.gz, and "
        "fashion-mnist/ unless Debian's package has it",
    )
    parser.add_argument(
        "--activation",
        default="relu",
        metavar="NAME",
        help="of the jobs and shapes, on the CPU; a peer that lacks it is skipped (default: relu)",
    )
    parser.add_argument("--peers", nargs="+", choices=PEERS, help="default: all for the device")
    parser.add_argument(
        "--dtypes", nargs="+", choices=DTYPES, help="default: both, or float32 on a GPU"
    )
    parser.add_argument(
        "--precisions",
        nargs="+",
        choices=PRECISIONS,
        help="of nbmlp's float32 products on a GPU (default: tf32 on wide, tf32 and bfloat16 on "
        "large, otherwise full)",
    )
    options.add_timing_arguments(parser, repeats=3)
    parser.add_argument(
        "--no-startup",
        dest="startup",
        action="store_false",
        help="leave out the start-up times, as a run on a GPU always does",
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FOLDER",
        help="where to write results.json and results.png (default: benchmarks/results, or "
        "benchmarks/results/cuda for a GPU)",
    )
    return parser


def _check_choices(arguments: argparse.Namespace) -> None:
    if arguments.device != "cpu" and (
        arguments.jobs or arguments.only == "real" or arguments.activation != "relu"
    ):
        raise ValueError("the real jobs and --activation are for the CPU only")
    left_out = {"real": ("shapes", "cases"), "synthetic": ("jobs", "cases")}
    for option in left_out.get(arguments.only, ()):
        if getattr(arguments, option):
            raise ValueError(f"--only {arguments.only} leaves out --{option}")


def _runs_by_default(kind: str, arguments: argparse.Namespace) -> bool:
    """Say whether "real", "synthetic" or "cases" all run when their own option is not given."""
    if arguments.only is not None:
        return arguments.only == kind
    return arguments.shapes is None and arguments.jobs is None


def _parts(arguments: argparse.Namespace) -> dict[str, object]:
    return {"activation": arguments.activation}


def _real_jobs(
    report: Report, arguments: argparse.Namespace, scratch: Path
) -> list[tuple[str, Job]]:
    """Preprocess each chosen job's data into `scratch`, from where the contestants read them."""
    names = arguments.jobs
    if names is None:
        names = REAL_JOBS if _runs_by_default("real", arguments) and report.gpu is None else ()
    jobs = {}
    for name in dict.fromkeys(names):
        path = REAL_JOBS[name].path(arguments.data)
        if not path.exists():
            _skip(report, f"real {name}", f"not found: {path}")
            continue
        files = DataFiles(scratch / f"{name}_X.npy", scratch / f"{name}_y.npy")
        try:
            shape = REAL_JOBS[name].write(arguments.data, files)
            shape = options.with_chosen_length(shape, arguments)
            jobs[name] = Job(shape, parts=_parts(arguments), files=files)
        except ModuleNotFoundError as error:
            _skip(report, f"real {name}", f"not installed: {error.name}")
        except (EOFError, KeyError, OSError, ValueError) as error:
            report.failures.append(f"real {name} failed on {path}: {error!r}")
    dtypes = dict.fromkeys(arguments.dtypes or DTYPES)
    return [(name, replace(job, dtype=dtype)) for dtype in dtypes for name, job in jobs.items()]


def _chosen_jobs(arguments: argparse.Namespace) -> list[tuple[str, Job]]:
    on_gpu = arguments.device != "cpu"
    names = arguments.shapes
    if names is None:
        names = standard_shapes(on_gpu) if _runs_by_default("synthetic", arguments) else ()
    jobs = []
    for dtype in dict.fromkeys(arguments.dtypes or (["float32"] if on_gpu else DTYPES)):
        usual = GPU_PRECISIONS if on_gpu and dtype == "float32" else {}
        for name in dict.fromkeys(names):
            shape = options.with_chosen_length(parse_shape(name, on_gpu), arguments)
            for precision in dict.fromkeys(arguments.precisions or usual.get(name, ["full"])):
                label = name if precision == "full" else f"{name}/{precision}"
                job = Job(shape, dtype, device=arguments.device, precision=precision)
                jobs.append((label, replace(job, parts=_parts(arguments))))
    return jobs


def _installed_contestants(
    report: Report, peers: Sequence[str] | None, device: str
) -> dict[str, str]:
    contestants = {"nbmlp": CONTESTANTS["nbmlp"]}
    for name in peers or [name for name, peer in PEERS.items() if peer.runs_on(device)]:
        if not PEERS[name].runs_on(device):
            _skip(report, name, f"does not run on {device}")
        elif report.activation not in PEERS[name].activations:
            _skip(report, name, f"is not timed with {report.activation}")
        elif missing := PEERS[name].missing_packages():
            _skip(report, name, f"not installed: {', '.join(missing)}")
        else:
            contestants[name] = PEERS[name].contestant
    return contestants


def _able_workers(report: Report, workers: Mapping[str, Worker], device: str) -> dict[str, Worker]:
    """Leave out each peer that was installed without support for `device`."""
    able = dict(workers)
    for name in filter(PEERS.__contains__, workers):
        try:
            workers[name].fit(Job(_TRIAL_SHAPE, device=device))
        except ContestantDeviceError as error:
            _skip(report, name, str(error))
            del able[name]
        except ContestantError:
            pass  # Any other fault is a failure, which the races will report.
    return able


def _skip(report: Report, name: str, reason: str) -> None:
    report.skipped.append(f"{name} ({reason})")
    print(f"Skipping {report.skipped[-1]}")


def _measure_fits(
    report: Report, jobs: list[tuple[str, Job]], contestants: dict[str, str], device: str
) -> None:
    with start_workers(contestants, report.threads) as workers:
        if report.gpu is not None:
            workers = _able_workers(report, workers, device)
            report.timed_once = [
                name for name, peer in PEERS.items() if peer.slow_on_gpu and name in workers
            ]
        turns = len(jobs) * len(workers) * (report.repeats + 1)
        with tqdm(total=turns, unit="fit", leave=False) as progress:
            for name, job in jobs:
                progress.set_description(f"{name}, {job.dtype}")
                race = run_race(job, workers, report.repeats, progress.update, report.timed_once)
                report.add(name, race)


def _measure_startup(report: Report) -> None:
    turns = len(startup.MODULES) * report.repeats
    with tqdm(desc="start-up", total=turns, unit="process", leave=False) as progress:
        try:
            report.startup = startup.time_startup(report.threads, report.repeats, progress.update)
        except ContestantError as error:
            report.failures.append(f"start-up failed for {error}")


def _measure_cases(report: Report, arguments: argparse.Namespace) -> None:
    default = (*cases.GROUPS, "peak") if _runs_by_default("cases", arguments) else ()
    groups = default if arguments.cases is None else arguments.cases
    has_avx2 = "+avx2" in host().features.split(",")
    chosen = [
        case
        for case in cases.list_cases(arguments.data)
        if case.group in groups and (case.group != "avx2" or has_avx2)
    ]
    n_skipped, lists = len(report.skipped), (report.skipped, report.failures)
    with tqdm(chosen, unit="case", leave=False) as bar:
        report.cases = cases.time_cases(bar, report.threads, report.repeats, *lists)
    for skipped in report.skipped[n_skipped:]:
        print(f"Skipping {skipped}")
    if "peak" in groups:
        from benchmarks.cases import peak

        report.peak_rate = peak.peak_rate(report.threads)
        for name, race in report.races.get("float32", {}).items():
            rate = peak.multiply_adds(race.job.shape) * 1e6 / median(race.step_times("nbmlp"))
            report.peak_shares[name] = rate / report.peak_rate


def _save(report: Report, folder: Path) -> None:
    record, plot = folder / "results.json", folder / "results.png"
    record.write_text(report.to_json())
    print(f"Saved {record}")
    plot.unlink(missing_ok=True)  # An earlier run's plot would not match the new record.
    if find_spec("matplotlib") is None:
        print("Skipping the plot (not installed: matplotlib)")
    elif report.tables():
        from benchmarks.plot import save_plot

        save_plot(report, plot)
        print(f"Saved {plot}")
