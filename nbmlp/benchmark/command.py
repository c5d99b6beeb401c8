"""``nbmlp benchmark``: the user's own shape and plugins, beside scikit-learn."""

import argparse
import sys

from nbmlp.backends.interface import DeviceError
from nbmlp.backends.placement import PRECISIONS
from nbmlp.benchmark import options
from nbmlp.benchmark.contestants import CONTESTANTS, missing_from_scikit_learn
from nbmlp.benchmark.job import DEFAULT_BATCH_SIZE, DTYPES, TASKS, Job, Shape
from nbmlp.benchmark.table import format_method, format_race
from nbmlp.benchmark.timing import Race, run_race, start_workers


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    default = " (default: %(default)s)"
    parser.add_argument(
        "--layers",
        type=options.layer_sizes,
        default="54,100,7",
        metavar="N,N,...",
        help="features, hidden widths, then classes or regression targets" + default,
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


def run(arguments: argparse.Namespace) -> int:
    """Time the job that `arguments` describe and print the result.

    Parameters
    ----------
    arguments : argparse.Namespace
        From a parser that was given to `add_arguments`.

    Returns
    -------
    int
        The exit status: 0, 1 if a contestant failed or the GPU is missing, 2 for bad options, or
        130 after Ctrl-C.
    """
    try:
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
    return 1 if race.failures else 0


def _regularizer(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name, int(value) if value.isdecimal() else float(value)
    except ValueError:
        message = f"expected NAME=VALUE, such as l1=1e-5, not {text!r}"
        raise argparse.ArgumentTypeError(message) from None


def _chosen_job(arguments: argparse.Namespace) -> Job:
    shape = Shape.sized_for_timing(arguments.layers, arguments.batch_size)
    parts = {
        "activation": arguments.activation,
        "loss": arguments.loss,
        "dropout": arguments.dropout or None,
        "regularizers": dict(arguments.regularizer) or None,
    }
    given = {name: value for name, value in parts.items() if value is not None}
    shape = options.with_chosen_length(shape, arguments)
    return Job(shape, arguments.dtype, arguments.task, given, arguments.device, arguments.precision)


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
