"""Command-line options that ``nbmlp benchmark`` and the benchmark suite share."""

import argparse
from dataclasses import replace

from nbmlp.backends.cuda.device import get_device
from nbmlp.backends.placement import Placement
from nbmlp.benchmark.job import Shape


def positive_integer(text: str) -> int:
    """Parse a count of at least 1."""
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def layer_sizes(text: str) -> tuple[int, ...]:
    """Parse layer sizes such as ``54,256,7``."""
    if "," not in text:
        raise argparse.ArgumentTypeError(
            f"expected features, hidden widths and outputs, such as 54,256,7, not {text!r}"
        )
    return tuple(map(positive_integer, text.split(",")))


def device_name(text: str) -> str:
    """Check the form of a device's name, such as ``cuda:1``."""
    try:
        Placement.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    """Add the option for where to train."""
    parser.add_argument(
        "--device", type=device_name, default="cpu", help="cpu, cuda or cuda:N (default: cpu)"
    )


def chosen_gpu_name(arguments: argparse.Namespace) -> str | None:
    """Return the model of ``--device``, or None for the CPU, or raise `DeviceError`."""
    number = Placement.parse(arguments.device).gpu
    return None if number is None else get_device(number).name


def add_timing_arguments(parser: argparse.ArgumentParser, repeats: int) -> None:
    """Add the options for how long and how often to train, and on how many threads."""
    for option, default, description in [
        ("--threads", None, "thread limit of every contestant (default: the usable cores)"),
        ("--repeats", repeats, "timed fits of each contestant (default: %(default)s)"),
        ("--epochs", None, "epochs in a fit (default: suits the shape)"),
        ("--steps-per-epoch", None, "batches in the data (default: suits the shape)"),
    ]:
        parser.add_argument(
            option, type=positive_integer, default=default, metavar="N", help=description
        )


def with_chosen_length(shape: Shape, arguments: argparse.Namespace) -> Shape:
    """Apply ``--epochs`` and ``--steps-per-epoch`` where they were given."""
    return replace(
        shape,
        epochs=arguments.epochs or shape.epochs,
        steps_per_epoch=arguments.steps_per_epoch or shape.steps_per_epoch,
    )


def chosen_threads(arguments: argparse.Namespace) -> int:
    """Return ``--threads`` or its default, and raise ValueError if there are too few cores."""
    from joblib import cpu_count

    from nbmlp.backends.cpu.threads import usable_cores

    threads = arguments.threads or usable_cores()
    # Some libraries would stop at the number of cores and others would not: an unequal contest.
    if threads > cpu_count():
        raise ValueError(f"--threads is {threads}, but there are only {cpu_count()} cores")
    return threads
