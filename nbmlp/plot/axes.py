"""Axes to draw on. matplotlib is optional, so it is imported here, when needed."""

from typing import Any


def axes_or_new(ax: Any) -> Any:
    """Return the given axes, or those of a new figure."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("nbmlp.plot needs matplotlib: pip install 'nbmlp[plot]'") from error
    return pyplot.subplots(layout="constrained")[1]
