"""Warnings that point at the user's own line."""

import os
import warnings
from pathlib import Path

import numpy as np
import sklearn.callback

# scikit-learn's callbacks and NumPy's `errstate` wrap some of nbmlp's functions.
_FOLDERS = Path(__file__).parents[1], *sklearn.callback.__path__, *np.__path__
_PREFIXES = tuple(os.path.join(folder, "") for folder in _FOLDERS)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Blame the nearest caller outside nbmlp."""
    warnings.warn(message, category, skip_file_prefixes=_PREFIXES)
