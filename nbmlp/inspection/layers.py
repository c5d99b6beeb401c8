"""What a fitted network's layers compute, and how large they are."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.estimators.design import is_list
from nbmlp.estimators.predicting import predict
from nbmlp.inspection.fitted import model_of
from nbmlp.network.description import Network
from nbmlp.network.parameters import COEF, layer_input
from nbmlp.registry import name_of


def hidden_outputs(model: Any, X: Any) -> list[NDArray[Any]]:
    """Compute what each hidden layer hands to the next.

    Parameters
    ----------
    model : MLPClassifier or MLPRegressor
        A fitted estimator.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The inputs.

    Returns
    -------
    list of ndarray of shape (n_samples, n_units)
        One for each hidden layer, after its normalisation, activation and skip connection. An
        activation that widens its layer gives more columns than there are units.
    """
    layers = range(1, len(model_of(model).network.widths) - 1)
    return predict(model, X, *map(layer_input, layers)) if layers else []


def logits(model: Any, X: Any) -> NDArray[Any]:
    """Compute the raw output, which the loss sees.

    Parameters
    ----------
    model : MLPClassifier or MLPRegressor
        A fitted estimator.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The inputs.

    Returns
    -------
    ndarray of shape (n_samples, n_outputs)
        The output before the softmax or other link, and before `scale_target` is undone. Two
        classes have one column.
    """
    model_of(model)  # for its checks
    return predict(model, X, "raw")[0]


class Layer(NamedTuple):
    """One row of a `Summary`."""

    name: str
    n_inputs: int
    n_units: int
    activation: str
    n_parameters: int


@dataclass(frozen=True)
class Summary:
    """A network's layers. It prints as a table.

    Attributes
    ----------
    layers : tuple of named tuples
        Each has a `name`, `n_inputs`, `n_units`, `activation` and `n_parameters`.
    n_parameters : int
        The total of the layers.
    """

    layers: tuple[Layer, ...]

    @property
    def n_parameters(self) -> int:
        return sum(layer.n_parameters for layer in self.layers)

    def __repr__(self) -> str:
        rows = [("layer", "inputs", "units", "activation", "parameters")]
        rows += [(name, f"{i:,}", f"{u:,}", f, f"{n:,}") for name, i, u, f, n in self.layers]
        rows.append(("total", "", "", "", f"{self.n_parameters:,}"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        formats = [f"{side}{width}" for side, width in zip("<>><>", widths, strict=True)]
        return "\n".join("  ".join(map(format, row, formats)) for row in rows)


def summary(model: Any) -> Summary:
    """List the layers, and count the values that each trains.

    The counts include learned settings, normalisation and skip projections. They leave out running
    statistics, frozen layers, and the weights that `connectivity` removes.

    Parameters
    ----------
    model : MLPClassifier or MLPRegressor
        A fitted estimator.

    Returns
    -------
    Summary
    """
    fitted = model_of(model)
    widths, counts = fitted.network.widths, _count_parameters(fitted.network)
    n_hidden, given = len(widths) - 2, fitted.source["activation"]
    activations = given if is_list(given) else [given] * n_hidden
    labels = [(f"hidden {i}", name_of(activation)) for i, activation in enumerate(activations)]
    labels.append(("output", model.out_activation_))
    n_inputs = [fitted.network.shape_of(matrix)[0] for matrix in fitted.network.groups[COEF]]
    return Summary(
        tuple(
            Layer(name, int(n_inputs[i]), int(widths[i + 1]), activation, counts[i])
            for i, (name, activation) in enumerate(labels)
        )
    )


def _count_parameters(network: Network) -> Counter[int]:
    counts: Counter[int] = Counter()
    for parameter in network.formulas.trained:
        mask, size = network.masks.get(parameter.name), math.prod(network.shape_of(parameter))
        counts[parameter.layer] += int(size if mask is None else np.count_nonzero(mask))
    return counts
