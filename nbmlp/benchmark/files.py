"""Data in ``.npy`` files, which each contestant's process reads for itself."""

from pathlib import Path
from typing import NamedTuple

import numpy as np


class DataFiles(NamedTuple):
    """The paths of ``X``, of shape (n_samples, n_features), and of its targets ``y``."""

    X: Path
    y: Path

    def open(self) -> tuple[np.ndarray, np.ndarray]:
        """Map both arrays into memory, or raise ValueError if they are not such a pair."""
        X, y = map(_map_array, self)
        if X.ndim != 2 or X.dtype.kind not in "biuf":
            raise ValueError(f"{self.X} must be a matrix of real numbers, not {X.dtype} {X.shape}")
        if y.ndim > 2 or y.shape[:1] != X.shape[:1]:
            raise ValueError(f"{self.y} must have {len(X)} rows or values, not the shape {y.shape}")
        return X, y[:, 0] if y.shape[1:] == (1,) else y

    def load(self, n_samples: int, dtype: str, task: str) -> tuple[np.ndarray, np.ndarray]:
        """Return `n_samples` rows, with classes numbered from 0, or raise ValueError."""
        X, y = self.open()
        if n_samples > len(X):
            raise ValueError(f"an epoch needs {n_samples} rows, but {self.X} has {len(X)}")
        # Evenly spaced, because the first rows of a file sorted by class would lack some classes.
        rows = np.arange(n_samples) * len(X) // n_samples
        X, y = _finite(X[rows], dtype, self.X), y[rows]
        if task == "regression":
            if y.dtype.kind not in "biuf":
                raise ValueError(f"{self.y} must hold real numbers for regression, not {y.dtype}")
            return X, _finite(y, dtype, self.y)
        if y.dtype.kind == "f" and (_finite(y, "float64", self.y) % 1).any():
            raise ValueError(f"{self.y} holds fractions, not classes. Add --task regression")
        if y.ndim != 1 or y.dtype.kind not in "biufSU" or (y == y[0]).all():
            raise ValueError(f"{self.y} must hold one label for each row, of two or more classes")
        return X, np.unique(y, return_inverse=True)[1]


def _map_array(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")  # This has no way to unpickle.
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
    except Exception as error:  # NumPy parses the header as Python, which fails in many ways.
        raise ValueError(f"{path} is not a .npy file of numbers or strings: {error}") from None
    if not array.size:
        raise ValueError(f"{path} is empty")
    return array


def _finite(array: np.ndarray, dtype: str, path: Path) -> np.ndarray:
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, dtype)
    if not np.isfinite(array).all():
        raise ValueError(f"{path} holds NaN, infinity or a number too large for {dtype}")
    return array
