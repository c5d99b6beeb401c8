"""``nbmlp benchmark``: the user's own shape, data and plugins, beside scikit-learn."""

import argparse
import json
import os
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from nbmlp.backends.interface import DeviceError
from nbmlp.backends.placement import PRECISIONS
from nbmlp.benchmark import options
from nbmlp.benchmark.contestants import CONTESTANTS, missing_from_scikit_learn
from nbmlp.benchmark.files import DataFiles
from nbmlp.benchmark.job import DEFAULT_BATCH_SIZE, DTYPES, TASKS, Job, Shape
from nbmlp.benchmark.record import race_record, run_record
from nbmlp.benchmark.table import format_method, format_race
from nbmlp.benchmark.timing import Race, run_race, start_workers

_DEFAULT_LAYERS = 54, 100, 7
_MOST_EPOCHS = 200  # on a user's data: scikit-learn's default max_iter


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    default = " (default: %(default)s)"
    parser.add_argument(
        "--layers",
        type=options.layer_sizes,
        metavar="N,N,...",
        help="features, hidden widths, then classes or regression targets (default: 54,100,7, or "
        "100 units between the sizes of --data)",
    )
    parser.add_argument(
        "--data",
        type=Path,
        nargs=2,
        metavar=("X.npy", "y.npy"),
        help="your own features and targets, from numpy.save (default: synthetic data)",
    )
    parser.add_argument(
        "--batch-size",
        type=options.positive_integer,
        default=DEFAULT_BATCH_SIZE,
        metavar="N",
        help="rows in a step" + default,
    )
    parser.add_argument("--dtype", choices=DTYPES, default=DTYPES[0], help="precision" + default)
    options.add_device_argument(parser)
    parser.add_argument(
        "--precision", choices=PRECISIONS, default="full", help="of products on a GPU" + default
    )
    parser.add_argument("--task", choices=TASKS, default=TASKS[0], help="kind of target" + default)
    parser.add_argument("--activation", metavar="NAME", help="hidden activation (default: relu)")
    parser.add_argument("--loss", metavar="NAME", help="a regression loss needs --task regression")
    parser.add_argument("--dropout", type=float, metavar="RATE", help="share of units to drop")
    parser.add_argument(
        "--regularizer",
        type=_regularizer,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a regularizer and its main setting; may be repeated",
    )
    options.add_timing_arguments(parser, repeats=5)
    parser.add_argument("--json", type=Path, metavar="FILE", help="save every measurement")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="save a chart; needs matplotlib")


def run(arguments: argparse.Namespace) -> int:
    """Time the job that `arguments` describe and print the result.

    Parameters
    ----------
    arguments : argparse.Namespace
        From a parser that was given to `add_arguments`.

    Returns
    -------
    int
        The exit status: 0, 1 if a contestant failed, the GPU is missing or saving failed, 2 for
        bad options or data, or 130 after Ctrl-C.
    """
    try:
        _check_outputs(arguments)
        job, threads = _chosen_job(arguments), options.chosen_threads(arguments)
    except ValueError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    try:
        gpu = options.chosen_gpu_name(arguments)
        race = _race_with_progress(job, threads, arguments.repeats)
    except DeviceError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    if race.fits:
        method = format_method(threads, arguments.repeats)
        if gpu is not None:
            method += f"\nnbmlp ran on {gpu}, transfers included. scikit-learn ran on the CPU."
        print(method, "", format_race(race), *_differences(job), sep="\n")
    for name, message in race.failures.items():
        print(f"error: {name} failed: {message}", file=sys.stderr)
    try:
        _save(race, arguments, threads, gpu)
    except OSError as error:
        print(f"error: the results cannot be saved: {error}", file=sys.stderr)
        return 1
    return 1 if race.failures else 0


def _regularizer(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name, int(value) if value.isdecimal() else float(value)
    except ValueError:
        message = f"expected NAME=VALUE, such as l1=1e-5, not {text!r}"
        raise argparse.ArgumentTypeError(message) from None


def _chosen_job(arguments: argparse.Namespace) -> Job:
    files = None if arguments.data is None else DataFiles(*arguments.data)
    if files is None:
        shape = Shape.sized_for_timing(arguments.layers or _DEFAULT_LAYERS, arguments.batch_size)
    else:
        shape = _shape_of_data(files, arguments)
    parts = {
        "activation": arguments.activation,
        "loss": arguments.loss,
        "dropout": arguments.dropout or None,
        "regularizers": dict(arguments.regularizer) or None,
    }
    given = {name: value for name, value in parts.items() if value is not None}
    shape = options.with_chosen_length(shape, arguments)
    job = Job(shape, arguments.dtype, arguments.task, given, arguments.device, arguments.precision)
    return replace(job, files=files)


def _shape_of_data(files: DataFiles, arguments: argparse.Namespace) -> Shape:
    """Check the rows that will be used, and size the network and the fit for them."""
    n_rows = len(files.open()[0])
    batch_size = min(arguments.batch_size, n_rows)
    steps_per_epoch = arguments.steps_per_epoch or n_rows // batch_size
    X, y = files.load(batch_size * steps_per_epoch, arguments.dtype, arguments.task)
    n_outputs = y[0].size if arguments.task == "regression" else int(y.max()) + 1
    layers = (X.shape[1], *(arguments.layers or _DEFAULT_LAYERS)[1:-1], n_outputs)
    if arguments.layers not in (None, layers):
        raise ValueError(f"these data need --layers {','.join(map(str, layers))}")
    epochs = Shape.sized_for_timing(layers, batch_size).steps // steps_per_epoch
    return Shape(layers, batch_size, steps_per_epoch, min(max(epochs, 3), _MOST_EPOCHS))


def _check_outputs(arguments: argparse.Namespace) -> None:
    """Raise ValueError now for what would otherwise fail only after the timing."""
    for path in filter(None, (arguments.json, arguments.plot)):
        if os.path.isdir(path) or not os.path.isdir(path.parent):
            raise ValueError(f"{path} must name a file in a folder that exists")
    if arguments.plot is not None:
        if arguments.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"{arguments.plot} must end in .png, .svg or .pdf")
        if find_spec("matplotlib") is None:
            raise ValueError("--plot needs matplotlib: pip install 'nbmlp[plot]'")


def _save(race: Race, arguments: argparse.Namespace, threads: int, gpu: str | None) -> None:
    job = race.job
    if arguments.json is not None:
        record = run_record(threads) | race_record(race)
        record |= {"dtype": job.dtype, "task": job.task, "parts": job.parts, "data": job.files}
        record |= {"gpu": gpu, "failures": race.failures}
        arguments.json.write_text(json.dumps(record, indent=2, default=str) + "\n")
        print(f"Saved {arguments.json}")
    if arguments.plot is not None and race.fits:
        from nbmlp.benchmark.chart import cpu_title, save_chart

        title = f"Whole fits on {cpu_title(threads)}" + (f"\nnbmlp ran on {gpu}" if gpu else "")
        parts = ", ".join([job.dtype, *(f"{name}={value}" for name, value in job.parts.items())])
        heading = "\n".join([parts, *map(str.strip, _differences(job))])
        data = "synthetic" if job.files is None else job.files.X.name
        save_chart({heading: {data: race}}, title, arguments.plot)
        print(f"Saved {arguments.plot}")


def _race_with_progress(job: Job, threads: int, repeats: int) -> Race:
    from tqdm import tqdm

    turns = (repeats + 1) * len(CONTESTANTS)
    with (
        start_workers(CONTESTANTS, threads) as workers,
        tqdm(total=turns, unit="fit", leave=False, disable=None) as progress,
    ):
        return run_race(job, workers, repeats, progress.update)


def _differences(job: Job) -> list[str]:
    """Explain why the two final losses need not agree."""
    if missing := missing_from_scikit_learn(job):
        parts = ", ".join(f"{name}={value!r}" for name, value in missing.items())
        return [
            f"\nscikit-learn does not have {parts}.",
            "It trained its default instead, so the models and their losses differ.",
        ]
    if job.task == "regression" and job.shape.layers[-1] > 1 and job.parts.get("loss") != "poisson":
        return ["\nscikit-learn reports the mean loss over the targets, and nbmlp the sum."]
    return []
