"""A small fit in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import nbmlp

# The activation needs the C library's functions, which must be found without Numba's help.
_FIT = """
import json, sys
import numpy as np
from scipy import special
import nbmlp

def activation(z):
    return np.sin(z) + 0.1 * special.gammaln(1 + z**2) + 1e-9 * np.floor(z)

X = np.random.default_rng(0).normal(size=(41, 19))
model = nbmlp.MLPClassifier((67,), activation, batch_size=17, random_state=0, dtype=sys.argv[1])
model.partial_fit(X, np.arange(41) % 3, classes=[0, 1, 2])
numbers = [model.loss_, *model.coefs_[0].ravel().tolist()]
print(json.dumps({"numbers": numbers, "compiled": "numba" in sys.modules}))
"""


def run_fit(cache, dtype="float32", **variables):
    """Return the finished process."""
    environment = os.environ | variables | {"NBMLP_CACHE_DIR": str(cache)}
    return subprocess.run(
        [sys.executable, "-W", "error", "-c", _FIT, dtype],
        cwd=Path(nbmlp.__file__).parent.parent,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


def fit(cache, dtype="float32", **variables):
    """Return the loss and weights as ``numbers``, and whether anything was ``compiled``."""
    process = run_fit(cache, dtype, **variables)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)
