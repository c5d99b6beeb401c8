"""The time of a whole process that imports a library, fits 150 rows and predicts."""

import tempfile
import time
from collections.abc import Callable

from nbmlp.benchmark.worker import ContestantError, run_python

REFERENCE = "scikit-learn"
# In running order: the second nbmlp process finds the cache that the first one filled.
MODULES = {
    REFERENCE: "sklearn.neural_network",
    "nbmlp, empty cache": "nbmlp",
    "nbmlp, warm cache": "nbmlp",
}

_SCRIPT = """
import warnings

from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from {module} import MLPClassifier

warnings.simplefilter("ignore", ConvergenceWarning)
X, y = load_iris(return_X_y=True)
MLPClassifier(random_state=0).fit(X, y).predict(X)
"""


def time_startup(
    threads: int, repeats: int, advance: Callable[[], object] = lambda: None
) -> dict[str, list[float]]:
    """Return the seconds that each case took in each repeat, or raise `ContestantError`.

    The caches are temporary, so the user's own is neither read nor changed. `advance` is called
    after each process.
    """
    seconds: dict[str, list[float]] = {name: [] for name in MODULES}
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as cache:
            for name in MODULES:
                seconds[name].append(_time_process(name, threads, cache))
                advance()
    return seconds


def _time_process(name: str, threads: int, cache: str) -> float:
    script = _SCRIPT.format(module=MODULES[name])
    start = time.perf_counter()
    with run_python(script, threads, NBMLP_CACHE_DIR=cache, NUMBA_CACHE_DIR=cache) as process:
        try:
            process.communicate()
        finally:
            process.kill()
    if process.returncode:
        raise ContestantError(f"{name}: its process died with exit status {process.returncode}")
    return time.perf_counter() - start
