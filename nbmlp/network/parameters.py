"""What a network learns, and the names that its graph has for all that goes with that."""

import itertools
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from nbmlp.graph.nodes import Shape

Role = Literal["matrix", "bias", "setting", "mean", "variance"]
Weights = dict[str, NDArray[Any]]  # the value of each parameter, 2-D, under its name

COEF, INTERCEPT = "coef", "intercept"
PROJECTION, INPUT_SCALE = "skip_connections__weights", "input__scale"

# What a graph may hold for a parameter, under `Parameter.key`.
GRADIENT = "gradient"  # an output, if a regularizer modifies the gradient
STEPPED = "stepped"  # an input: the value after the optimiser's step
CONSTRAINT = "constraint"  # an output: what to keep of that
STATISTIC = "statistic"  # an output: the next value of a parameter that is not trained
MASK = "mask"  # an input: the connectivity of a matrix


class Parameter(NamedTuple):
    """One array that a network learns.

    Attributes
    ----------
    name : str
        The name of its input in the graph, from `name_of`. Nothing takes a name apart.
    shape : Shape
        The names of its two axes.
    role : str
        Users see a matrix as 2-D, and the rest as 1-D.
    group : str
        The list that users find it in: `COEF`, `INTERCEPT`, or a key of ``learned_params_``.
    layer : int
        The layer that it belongs to, counted from 0. A loss's settings belong to the last.
    start : float or None
        The value that it starts from, unless that is drawn.
    is_trained : bool
        Whether the optimiser moves it. Batch normalisation's statistics are measured instead,
        and nothing of a frozen layer changes.
    rate : float or None
        A factor for the optimiser's steps, if it has one.
    entry : int or None
        Its place in a `Learnable` vector, whose entries users see stacked in one array.
    """

    name: str
    shape: Shape
    role: Role
    group: str
    layer: int
    start: float | None = None
    is_trained: bool = True
    rate: float | None = None
    entry: int | None = None

    def key(self, kind: str) -> str:
        """Name something that there is one of for each parameter, such as its `GRADIENT`."""
        return f"{kind}/{self.name}"


def name_of(group: str, number: int) -> str:
    """Name a parameter, as `inspection.split_weights` shows it."""
    return f"{group}/{number}"


def parameter_of(key: str) -> str:
    """Undo `Parameter.key`. Only the checks of a saved model need to."""
    return "/".join(key.split("/")[-2:])


def entry_name(name: str, entry: int | None) -> str:
    """Name an entry of a vector. The first has the name of the whole."""
    return f"{name}[{entry}]" if entry else name


def by_array(parameters: Iterable[Parameter]) -> list[list[Parameter]]:
    """Gather the parameters that users see as one array: a vector's entries, or any other alone."""
    runs = itertools.groupby(parameters, lambda parameter: (parameter.group, parameter.layer))
    return [list(entries) for _, entries in runs]


def layer_input(layer: int) -> str:
    """Name the output of a graph that is a layer's input. That of layer 0 is X."""
    return f"layer/{layer}"


def penalty_term(number: int) -> str:
    """Name the output of a graph that is one of the penalties, which are numbered from 0."""
    return f"penalty/{number}"
