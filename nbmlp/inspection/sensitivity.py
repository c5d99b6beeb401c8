"""How each sample's outputs and loss respond to its inputs, and to the weights."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from nbmlp.graph.calls import Plan
from nbmlp.inspection import plans
from nbmlp.inspection.fitted import Fitted
from nbmlp.network.objective import PER_WEIGHT
from nbmlp.training import device_input, tables
from nbmlp.training.compiled_objective import write_direction
from nbmlp.training.objective_plans import DIRECTION
from nbmlp.training.prediction import Forward


def input_gradient(model: Any, X: Any, y: Any) -> NDArray[Any]:
    """Differentiate each sample's own loss with respect to its features.

    Parameters
    ----------
    model : MLPClassifier or MLPRegressor
        A fitted estimator.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The inputs.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets, as `fit` takes them.

    Returns
    -------
    ndarray of shape (n_samples, n_features)
        The gradients. They are not divided by the number of samples.
    """
    fitted = Fitted(model)
    data = fitted.data(X, y)
    plan = plans.input_gradient_plan(_subject(fitted, "loss", X=data.X))
    with _loaded(fitted, plan, data.X) as forward:
        tables.bind_data(forward.workspace, data)
        forward.workspace.write({PER_WEIGHT: 1.0})
        return _result(fitted, plan, forward, data.X)


def input_jacobian(model: Any, X: Any, *, output: str = "prediction") -> NDArray[Any]:
    """Differentiate each sample's outputs with respect to its features, in a pass per output.

    Parameters
    ----------
    model : MLPClassifier or MLPRegressor
        A fitted estimator.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The inputs.
    output : {"prediction", "raw"}, default="prediction"
        A regressor's `predict` or a classifier's `predict_proba`, or else the last layer's output
        before any link. Two classes have one output, which is for ``classes_[1]``. With
        `scale_target`, only the prediction is in the units of y.

    Returns
    -------
    ndarray of shape (n_samples, n_outputs, n_features)
        Each sample's Jacobian.
    """
    fitted = Fitted(model)
    X = fitted.features(X)
    plan, axis = plans.input_jacobian_plan(_subject(fitted, _checked_output(output), X=X))
    result = np.empty((fitted.network["sizes"][axis], *X.shape), X.dtype)
    with _loaded(fitted, plan, X) as forward:
        for column, slopes in enumerate(result):
            forward.workspace.write({plans.COLUMN: column})
            forward(np.arange(X.shape[0]), slopes)
    return result.swapaxes(0, 1)


def input_jvp(model: Any, X: Any, direction: Any, *, output: str = "prediction") -> NDArray[Any]:
    """Find how fast the outputs change as the inputs move, in one forward pass.

    Parameters
    ----------
    model, X, output
        As for `input_jacobian`.
    direction : {array-like, sparse matrix} of shape (n_samples, n_features)
        Along what each sample moves.

    Returns
    -------
    ndarray of shape (n_samples, n_outputs)
        Each sample's Jacobian times its direction.
    """
    fitted = Fitted(model)
    X = fitted.features(X)
    direction = _like(X, device_input.to_host(direction, "direction", fitted.placement))
    subject = _subject(fitted, _checked_output(output), X=X, **{DIRECTION: direction})
    plan = plans.input_jvp_plan(subject)
    with _loaded(fitted, plan, X) as forward:
        forward.workspace.bind(DIRECTION, direction)
        return _result(fitted, plan, forward, X)


def weight_jvp(model: Any, X: Any, direction: Any, *, output: str = "prediction") -> NDArray[Any]:
    """Find how fast the outputs change as the weights move, in one forward pass.

    Parameters
    ----------
    model, X, output
        As for `input_jacobian`.
    direction : array-like of shape (n_weights,)
        Along what the weights move, in the order of `get_weights`.

    Returns
    -------
    ndarray of shape (n_samples, n_outputs)
        Each sample's Jacobian with respect to the weights, times the direction.
    """
    fitted = Fitted(model)
    X = fitted.features(X)
    direction = fitted.vector(direction, "direction", X.dtype)
    plan = plans.weight_jvp_plan(_subject(fitted, _checked_output(output), X=X))
    with _loaded(fitted, plan, X) as forward:
        write_direction(forward.workspace, fitted.layout, direction)
        return _result(fitted, plan, forward, X)


def _checked_output(output: Any) -> str:
    if not isinstance(output, str) or output not in ("prediction", "raw"):
        raise ValueError(f"output must be 'prediction' or 'raw', not {output!r}.")
    return output


def _like(X: Any, direction: Any) -> Any:
    """Check a direction for the inputs, and make it a table of their type."""
    tables.check_structure(direction, "direction")
    if (shape := np.shape(direction)) != X.shape:
        raise ValueError(f"direction has shape {shape}, but must have that of X, {X.shape}.")
    with np.errstate(over="ignore", invalid="ignore"):
        direction = check_array(direction, "csr", dtype=X.dtype, input_name="direction")
    return tables.as_table(direction, X.dtype)


def _subject(fitted: Fitted, output: str, **data: Any) -> plans.Subject:
    names = tuple(name for name, table in data.items() if sparse.issparse(table))
    return plans.Subject(fitted.graph, fitted.shapes, fitted.network["task"], output, names)


@contextlib.contextmanager
def _loaded(fitted: Fitted, plan: Plan, X: Any) -> Iterator[Forward]:
    values = fitted.network["values"] | fitted.parameters(X.dtype)
    with contextlib.closing(fitted.open(X.dtype)) as workspace:
        forward = Forward(workspace, plan, X.shape[0])
        workspace.bind("X", X)
        workspace.write(values | {plans.TARGET_SCALE: fitted.target_scale})
        yield forward


def _result(fitted: Fitted, plan: Plan, forward: Forward, X: Any) -> NDArray[Any]:
    (axis,) = (axis for _, op, axis in plan.tables if op == "emit")
    result = np.empty((X.shape[0], fitted.network["sizes"][axis]), X.dtype)
    forward(np.arange(X.shape[0]), result)
    return result
