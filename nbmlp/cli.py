"""The ``nbmlp`` command."""

import argparse
import itertools
import platform
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any

from nbmlp import __version__, benchmark, checkup, registry, testing, warmup
from nbmlp.backends.cache import SIZE_LIMIT, cache_directory, cache_files
from nbmlp.backends.cpu.target import host
from nbmlp.backends.cpu.threads import usable_cores
from nbmlp.backends.cuda.device import get_device
from nbmlp.backends.interface import DeviceError
from nbmlp.backends.placement import Placement
from nbmlp.benchmark.options import add_device_argument, positive_integer
from nbmlp.checkup.stages import description
from nbmlp.network.settings import REQUIRED, suggest

_DEPENDENCIES = "numba", "llvmlite", "numpy", "scipy", "scikit-learn", "pluggy"


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(prog="nbmlp", description="Inspect, warm up and time nbmlp.")
    parser.add_argument("--version", action="version", version=f"nbmlp {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, run: Any, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(run=run)
        return command

    add("plugins", _plugins, "list every activation, loss, regularizer and optimizer")
    check = add("check", _check, "run the contract checks on a part or a package, or check a GPU")
    check.add_argument(
        "name",
        metavar="NAME",
        nargs="?",
        help="a part, or a package of parts; without one, the GPU",
    )
    add_device_argument(check)
    check.add_argument(
        "--time-limit",
        type=positive_integer,
        default=checkup.TIME_LIMIT,
        metavar="SECONDS",
        help="for each stage of a GPU's check (default: %(default)s)",
    )
    add("info", _info, "show versions, the instruction set, threads, GPUs and the cache")
    benchmark.add_arguments(add("benchmark", benchmark.run, "time a network beside scikit-learn"))
    warmup.add_arguments(add("warmup", warmup.run, "compile kernels now, and keep them on disk"))
    cache = add("cache", _cache, "show the cache of compiled kernels")
    cache.add_argument("--clear", action="store_true", help="remove nbmlp's files from it first")
    arguments = parser.parse_args(argv)
    return arguments.run(arguments)


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _plugins(arguments: argparse.Namespace) -> int:
    with warnings.catch_warnings(action="ignore", category=registry.PluginWarning):
        entries, failures = registry.catalogue()
    rows = sorted((e.part.kind, e.name, e.package, _settings(e)) for e in entries)
    _print_table([("KIND", "NAME", "PACKAGE", "SETTINGS"), *rows])
    for failure in failures:
        print(f"\n{failure}")
    return 0


def _settings(entry: registry.Entry) -> str:
    """Describe an entry's settings, or why it cannot be used."""
    try:
        part = registry.resolve(entry.kind, entry.name)
        settings = part.defaults() | dict(part.settings)
    except ValueError as error:
        return f"unusable: {error}"
    return ", ".join(name if v is REQUIRED else f"{name}={v!r}" for name, v in settings.items())


def _check(arguments: argparse.Namespace) -> int:
    if arguments.name is not None:
        return _check_parts(arguments)
    if Placement.parse(arguments.device).gpu is None:
        advice = "name a part or a package, or check a GPU with `nbmlp check --device cuda`"
        print(f"error: {advice}", file=sys.stderr)
        return 2
    return checkup.run(arguments.device, arguments.time_limit)


def _normalized(package: str) -> str:
    """Write a package's name so that spellings which pip takes for the same are equal."""
    return re.sub(r"[-_.]+", "-", package).lower()


def _check_parts(arguments: argparse.Namespace) -> int:
    """Check the parts with a name or, if there are none, those of the package with it."""
    entries, failures = registry.catalogue()
    matches = [entry for entry in entries if entry.name == arguments.name]
    broken = []
    if not matches:
        wanted = _normalized(arguments.name)
        matches = [entry for entry in entries if _normalized(entry.package) == wanted]
        broken = [failure for failure in failures if _normalized(failure.package) == wanted]
    if not matches and not broken:
        names = {entry.name for entry in entries} | {entry.package for entry in entries}
        advice = suggest(arguments.name, names)
        print(f"error: no part or package is named {arguments.name!r}. {advice}", file=sys.stderr)
        return 2
    for failure in broken:
        print(f"FAIL  {failure}")
    status = 1 if broken else 0
    for kind, name, package, _ in matches:
        print(f"{kind.kind} {name} ({package})")
        try:
            for check in testing.check_part(kind(name), arguments.device):
                print(f"  ok    {check}")
        except (testing.ContractError, ValueError, DeviceError) as error:
            print(f"  FAIL  {error}")
            status = 1
    return status


def _cache(arguments: argparse.Namespace) -> int:
    try:
        for file in cache_files() if arguments.clear else ():
            file.path.unlink(missing_ok=True)
    except OSError as error:
        print(f"error: the cache cannot be cleared: {error}", file=sys.stderr)
        return 1
    files = cache_files()
    n_bytes = sum(file.n_bytes for file in files)
    _print_table(
        [
            ("folder", str(cache_directory())),
            ("kernels", str(sum(not file.is_partial for file in files))),
            ("size", f"{n_bytes / 2**20:.2f} MiB of {SIZE_LIMIT / 2**20:.0f} MiB"),
        ]
    )
    return 0


def _gpus() -> Iterator[tuple[str, str]]:
    """Describe each GPU, or say why there is none."""
    for number in itertools.count():
        try:
            gpu = get_device(number)
        except DeviceError as error:
            yield from [("gpu", f"none: {error}")] * (number == 0)
            return
        yield f"cuda:{number}", description(gpu)


def _info(arguments: argparse.Namespace) -> int:
    target = host()
    _print_table(
        [
            ("nbmlp", __version__),
            ("python", platform.python_version()),
            *((name, metadata.version(name)) for name in _DEPENDENCIES),
            ("processor", f"{target.cpu} ({target.triple})"),
            ("instruction set", target.instruction_set.name),
            ("threads", str(usable_cores())),
            *_gpus(),
            ("cache", str(cache_directory())),
        ]
    )
    return 0
