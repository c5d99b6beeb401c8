"""What a fitted model keeps between calls."""

from collections.abc import Callable
from typing import Any, TypedDict

from nbmlp.network.description import Network
from nbmlp.training.options import Progress

FORMAT_VERSION = 1


class State(TypedDict):
    """A fitted model, apart from its public attributes.

    Attributes
    ----------
    format : int
        The version of this layout.
    dtype : str
        The type that the model was trained in.
    network : Network
        Its formulas.
    traced_from : dict
        The estimator's parameters that those were traced from.
    progress : Progress
        Where training stopped.
    """

    format: int
    dtype: str
    network: Network
    traced_from: dict[str, Any]
    progress: Progress


def new_state(dtype: Any, network: Network, source: dict[str, Any], progress: Progress) -> State:
    return State(
        format=FORMAT_VERSION,
        dtype=dtype.name,
        network=network,
        traced_from=source,
        progress=progress,
    )


def is_fitted_attribute(name: str) -> bool:
    return name in ("_state", "_first_targets") or (name.endswith("_") and not name.startswith("_"))


def bookmark(state: State | None) -> Callable[[], None]:
    """Return a function that puts a model's generator back where it is now.

    Even a fit from scratch draws from that generator, unless `random_state` is a seed.
    """
    if state is None:
        return lambda: None
    generator = state["progress"]["random_state"]
    position = generator.get_state(legacy=False)
    return lambda: generator.set_state(position)
