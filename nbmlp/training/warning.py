"""Warnings that point at the user's own line."""

import sys
import warnings

# scikit-learn's callbacks and NumPy's `errstate` wrap some of nbmlp's functions.
_OURS = __name__.partition(".")[0] + ".", "sklearn.callback.", "numpy."


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Blame the nearest caller outside nbmlp, as `skip_file_prefixes` does from Python 3.12."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OURS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
