"""Many models at once. Run ``python -m benchmarks.many --help``.

On the CPU, `fit_many` meets a loop of single-threaded fits. On a GPU, it meets JAX's ``vmap``.
"""

import argparse
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks.peers import PEERS
from benchmarks.shapes import parse_shape
from nbmlp import DeviceError, MLPClassifier, fit_many
from nbmlp.benchmark import options
from nbmlp.benchmark.contestants import training_params
from nbmlp.benchmark.job import Job
from nbmlp.benchmark.table import format_method, format_race
from nbmlp.benchmark.timing import Race, run_race, start_workers

_PEERS = {"loop": "benchmarks.many:fit_in_turn", "jax": "benchmarks.peers.jax_scan:fit_together"}
_GPU_EPOCHS = 5


def _models(job: Job, **params: Any) -> list[MLPClassifier]:
    warnings.simplefilter("ignore", ConvergenceWarning)
    params |= training_params(job) | {"device": job.device}
    return [MLPClassifier(**params).set_params(random_state=seed) for seed in range(job.n_models)]


def fit_together(job: Job, X: np.ndarray, y: np.ndarray) -> list[float]:
    """Train with `fit_many`, and return each epoch's mean loss."""
    return list(np.mean([model.loss_curve_ for model in fit_many(_models(job), X, y)], axis=0))


def fit_in_turn(job: Job, X: np.ndarray, y: np.ndarray) -> list[float]:
    """Train each model on one thread, and return each epoch's mean loss."""
    return list(np.mean([model.fit(X, y).loss_curve_ for model in _models(job, n_jobs=1)], axis=0))


def main(argv: Sequence[str] | None = None) -> int:
    """Run the benchmark. Return 0, or 1 if a contestant or the GPU failed."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.many", description=__doc__)
    options.add_device_argument(parser)
    parser.add_argument("--shapes", nargs="+", default=["small", "default"], metavar="SHAPE")
    parser.add_argument(
        "--models", type=options.positive_integer, help="default: 32, or 128 on a GPU"
    )
    options.add_timing_arguments(parser, repeats=3)
    arguments = parser.parse_args(argv)
    try:
        on_gpu = options.chosen_gpu_name(arguments) is not None
        threads = options.chosen_threads(arguments)
        jobs = {name: _job(name, arguments, on_gpu) for name in arguments.shapes}
    except (DeviceError, ValueError, argparse.ArgumentTypeError) as error:
        parser.error(str(error))
    peer = "jax" if on_gpu else "loop"
    contestants = {"fit_many": "benchmarks.many:fit_together", peer: _PEERS[peer]}
    if on_gpu and (missing := PEERS[peer].missing_packages()):
        del contestants[peer]
        print(f"Skipping {peer} (not installed: {', '.join(missing)})")
    print(format_method(threads, arguments.repeats))
    failures = []
    with start_workers(contestants, threads) as workers:
        for name, job in jobs.items():
            race = run_race(job, workers, arguments.repeats)
            print(f"\n{job.n_models} models of {name}: {format_race(race)}")
            if on_gpu and job.shape.epochs > 1:
                print(format_later_steps(race, run_race(job.warm_up(), workers, arguments.repeats)))
            failures += [
                f"error: {who} failed on {name}: {why}" for who, why in race.failures.items()
            ]
    print(*failures, sep="\n", file=sys.stderr)
    return 1 if failures else 0


def format_later_steps(whole: Race, first_epoch: Race) -> str:
    """Give the time of a step after the first epoch, which leaves out the setting up of fits."""
    n_steps = whole.job.shape.steps - first_epoch.job.shape.steps
    texts = []
    for name in filter(first_epoch.fits.__contains__, whole.fits):
        longer, shorter = (
            median(fit.seconds for fit in r.fits[name]) for r in (whole, first_epoch)
        )
        texts.append(f"{name} {1e6 * (longer - shorter) / n_steps:,.1f}")
    return f"  After the first epoch, us/step: {', '.join(texts)}"


def _job(name: str, arguments: argparse.Namespace, on_gpu: bool) -> Job:
    shape = parse_shape(name, on_gpu)
    shape = replace(shape, epochs=_GPU_EPOCHS) if on_gpu else shape
    n_models = arguments.models or (128 if on_gpu else 32)
    shape = options.with_chosen_length(shape, arguments)
    return Job(shape, device=arguments.device, n_models=n_models)


if __name__ == "__main__":
    sys.exit(main())
