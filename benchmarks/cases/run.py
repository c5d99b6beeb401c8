"""The list of cases, and timing them in turns."""

import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.peers import PEERS
from benchmarks.real import images_folder
from benchmarks.shapes import SHAPES, UNUSUAL_SHAPES
from nbmlp.benchmark.table import format_table
from nbmlp.benchmark.timing import PAUSE_SECONDS
from nbmlp.benchmark.worker import ContestantError, Worker

_WORK = "benchmarks.cases.work:seconds"
_PACKAGES = {name: peer.packages for name, peer in PEERS.items()}
_PACKAGES["onnxruntime"] = "onnx", "onnxruntime"
_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
GROUPS = "shapes", "predict", "partial_fit", "sparse", "lbfgs", "search", "fashion", "avx2"


class Case(NamedTuple):
    """A function of `work` and its argument, with one of `GROUPS` and the libraries to beat.

    A cold case times the first run in a new process with an empty compile cache. The others time
    later runs in one process, when everything is compiled.
    """

    group: str
    title: str
    function: str
    argument: Any
    peers: tuple[str, ...] = ("scikit-learn",)
    is_cold: bool = False


Times = dict[str, dict[str, float]]  # the median seconds of a unit, by case and library


def list_cases(data: Path) -> Iterator[Case]:
    both, servers = ("scikit-learn", "jax"), ("scikit-learn", "onnxruntime")
    for name, shape in UNUSUAL_SHAPES.items():
        yield Case("shapes", f"a step, {name}", "fit", shape, both)
    yield Case("predict", "predict_proba, one row", "predict_proba", 1, servers)
    yield Case("predict", "predict_proba, 100,000 rows", "predict_proba", 100_000, servers)
    for kind in "float64", "strided", "function", "quantiles":
        yield Case("predict", f"predict, one row, {kind}", "one_row", kind)
    yield Case("predict", "predict_proba, one sparse row", "sparse_call", "predict_proba")
    yield Case("partial_fit", "partial_fit, 32 rows", "partial_fit", 32)
    yield Case("partial_fit", "partial_fit, 32 sparse rows", "sparse_call", "partial_fit")
    yield Case("sparse", "an epoch of TF-IDF", "sparse_text", data / "newsgroups20.csv.gz")
    for dtype in "float32", "float64":
        yield Case("lbfgs", f"an iteration of L-BFGS, {dtype}", "lbfgs", dtype)
    yield Case("search", "GridSearchCV on digits", "grid_search", None)
    for state in "cold", "warm":
        title = f"Fashion-MNIST to 88%, all {state}"
        yield Case("fashion", title, "fashion_mnist", images_folder(data), both, state == "cold")
    for name, shape in SHAPES.items():
        yield Case("avx2", f"a step with AVX2, {name}", "fit", shape)


def time_cases(
    cases: Iterable[Case], threads: int, repeats: int, skipped: list[str], failures: list[str]
) -> Times:
    """Let the libraries take turns on each case, after an untimed turn each unless it is cold."""
    times: Times = {}
    workers: dict[tuple[str, bool], Worker] = {}
    with ExitStack() as stack:
        for case in cases:
            if isinstance(case.argument, Path) and not case.argument.exists():
                skipped.append(f"{case.title} (not found: {case.argument})")
                continue
            libraries = ["nbmlp", *filter(_is_installed, case.peers)]
            skipped += [f"{peer} on {case.title}" for peer in case.peers if peer not in libraries]
            keys = [(library, case.group == "avx2") for library in libraries]
            for key in set(keys) - workers.keys():
                worker = Worker(_WORK, threads, _AVX2 if key[1] else {})
                workers[key] = stack.enter_context(closing(worker))
            try:
                if case.is_cold:
                    times[case.title] = _cold_turns(case, libraries, threads, repeats)
                else:
                    chosen = {key[0]: workers[key] for key in keys}
                    times[case.title] = _in_turns(case, chosen, repeats)
            except ContestantError as error:
                failures.append(f"{case.title} failed: {error}")
    return times


def _is_installed(library: str) -> bool:
    return all(map(find_spec, _PACKAGES[library]))


def _in_turns(case: Case, workers: dict[str, Worker], repeats: int) -> dict[str, float]:
    times: dict[str, list[float]] = {library: [] for library in workers}
    for _ in range(1 + repeats):
        for library, worker in workers.items():
            times[library].append(worker.call(case.function, library, case.argument))
            time.sleep(PAUSE_SECONDS)
    return {library: statistics.median(own[1:]) for library, own in times.items()}


def _cold_turns(case: Case, libraries: list[str], threads: int, repeats: int) -> dict[str, float]:
    times: dict[str, list[float]] = {library: [] for library in libraries}
    for library in libraries * repeats:
        with tempfile.TemporaryDirectory() as cache:
            variables = dict.fromkeys(("NBMLP_CACHE_DIR", "NUMBA_CACHE_DIR"), cache)
            variables["JAX_ENABLE_COMPILATION_CACHE"] = "false"
            with closing(Worker(_WORK, threads, variables)) as worker:
                times[library].append(worker.call(case.function, library, case.argument))
    return {library: statistics.median(own) for library, own in times.items()}


def format_cases(times: Times) -> str:
    """Tabulate nbmlp's time, and each peer's as a multiple of it."""
    peers = list(dict.fromkeys(name for own in times.values() for name in own if name != "nbmlp"))
    rows = [["", "nbmlp, us", *peers]]
    for title, own in times.items():
        ratios = (f"{own[peer] / own['nbmlp']:.2f}x" if peer in own else "-" for peer in peers)
        rows.append([title, f"{1e6 * own['nbmlp']:,.1f}", *ratios])
    return f"Other work, with each peer's time as a multiple of nbmlp's\n{format_table(rows)}"
