"""Parts that are not built in, as a user would write them, and the targets that some need."""

from typing import Any

import numpy as np

import nbmlp
from nbmlp.benchmark.job import Job

NUMERATOR, DENOMINATOR = (0.0, 0.5, 0.4, 0.1), (0.1, 0.1)
_P, _Q = (nbmlp.Learnable(start, per="layer") for start in (NUMERATOR, DENOMINATOR))


def lion(weight: Any, gradient: Any, rate: Any, mean: Any) -> tuple[Any, Any]:
    return weight - rate * np.sign(0.9 * mean + 0.1 * gradient), 0.99 * mean + 0.01 * gradient


def rrelu(z: Any, rng: Any) -> Any:
    return np.where(z > 0, z, z * rng.uniform(1 / 8, 1 / 3, size=z.shape))


def crelu(z: Any) -> Any:
    return np.hstack([np.maximum(z, 0), np.maximum(-z, 0)])


def rational(z: Any, *, p: Any = _P, q: Any = _Q) -> Any:
    return np.polyval(p[::-1], z) / (1 + abs(z * (q[0] + q[1] * z)))


def exposed(y: Any, z: Any, exposure: Any) -> Any:
    """Poisson's loss for a count in a given time, less what does not depend on `z`."""
    return exposure * np.exp(z) - y * z


def targets_for(job: Job, y: np.ndarray) -> np.ndarray:
    """Give a job's targets the gaps, the probabilities or the exposure that its parts take."""
    if job.parts.get("missing_targets"):
        y = y.copy()
        y.reshape(-1)[::4] = np.nan
    elif job.parts.get("soft_labels"):
        n_classes = job.shape.layers[-1]
        y = (0.9 * np.eye(n_classes, dtype=job.dtype) + 0.1 / n_classes)[y]
    elif job.parts.get("loss") is exposed:
        y = np.column_stack([y, np.linspace(0.5, 1.5, len(y), dtype=job.dtype)])
    return y
