"""How each sample's outputs and loss respond to its inputs, and to the weights."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array

from nbmlp.backends.cuda.arrays import DeviceArray
from nbmlp.backends.cuda.device import get_device
from nbmlp.backends.interface import Workspace
from nbmlp.estimators.predicting import read_features
from nbmlp.graph.calls import Plan
from nbmlp.inspection import plans
from nbmlp.inspection.fitted import Fitted, model_of
from nbmlp.inspection.pipelines import through_scalers
from nbmlp.network.objective import PER_WEIGHT
from nbmlp.network.weights import listed_weights
from nbmlp.training import device_input, tables
from nbmlp.training.compiled_objective import write_direction
from nbmlp.training.objective_plans import DIRECTION

_AT_ONCE = 2**21  # elements of the rows that a Jacobian repeats


def input_gradient(model: Any, X: Any, y: Any) -> NDArray[Any]:
    """Differentiate each sample's own loss with respect to its features.

    Parameters
    ----------
    model : MLPClassifier, MLPRegressor or Pipeline
        A fitted estimator, perhaps after scalers. Derivatives are in the units of `X`.
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The inputs.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets, as `fit` takes them.

    Returns
    -------
    ndarray of shape (n_samples, n_features)
        The gradients. They are not divided by the number of samples.
    """
    if isinstance(model, Pipeline):
        model, X, slopes = through_scalers(model, X)
        return _times(input_gradient(model, X, y), slopes)
    fitted = Fitted(model)
    data = fitted.data(X, y)
    plan = plans.input_gradient_plan(_subject(fitted, "loss", X=data.X))
    with _loaded(fitted, plan, data.X) as (workspace, run):
        tables.bind_data(workspace, data)
        workspace.write({PER_WEIGHT: 1.0})
        return run()


def input_jacobian(model: Any, X: Any, *, output: str = "prediction") -> NDArray[Any]:
    """Differentiate each sample's outputs with respect to its features.

    Parameters
    ----------
    model : MLPClassifier, MLPRegressor or Pipeline
        A fitted estimator, perhaps after scalers. Derivatives are in the units of `X`.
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
    if isinstance(model, Pipeline):
        model, X, slopes = through_scalers(model, X)
        return _times(input_jacobian(model, X, output=output), slopes[..., None, :])
    fitted, request = model_of(model), plans.JACOBIANS[_checked_output(output)]
    X, dtype, placement = read_features(model, fitted, X)
    X = X.to_host(get_device(placement.gpu or 0)) if isinstance(X, DeviceArray) else X
    network, (n_rows, n_features) = fitted.network, X.shape
    n_outputs = network.widths[-1] if output == "raw" else network.n_targets
    seeds = np.eye(n_outputs, dtype=dtype)
    if output != "raw" and "target_scale_" in vars(model):
        seeds *= model.target_scale_.astype(dtype)
    arrays = listed_weights(network, vars(model))

    def of_rows(block: Any) -> NDArray[Any]:
        """Take each row once for each output."""
        numbers = np.arange(block.shape[0] * n_outputs)
        tables = block[numbers // n_outputs], seeds[numbers % n_outputs]
        (slopes,) = fitted.predictor.run(request, tables, arrays, dtype, placement)
        return slopes.reshape(-1, n_outputs, n_features)

    X = X.tocsr() if sparse.issparse(X) else X
    step = max(1, _AT_ONCE // (n_outputs * (n_features + n_outputs)))
    if n_rows <= step:
        return of_rows(X)
    result = np.empty((n_rows, n_outputs, n_features), dtype)
    for start in range(0, n_rows, step):
        result[start : start + step] = of_rows(X[start : start + step])
    return result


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
    slopes = None
    if isinstance(model, Pipeline):
        model, X, slopes = through_scalers(model, X)
    fitted = Fitted(model)
    X = fitted.features(X)
    direction = _like(X, device_input.to_host(direction, "direction", fitted.placement))
    if slopes is not None:
        direction = tables.as_table(direction * slopes, X.dtype)
    subject = _subject(fitted, _checked_output(output), X=X, **{DIRECTION: direction})
    plan = plans.input_jvp_plan(subject)
    with _loaded(fitted, plan, X) as (workspace, run):
        workspace.bind(DIRECTION, direction)
        return run()


def weight_jvp(model: Any, X: Any, direction: Any, *, output: str = "prediction") -> NDArray[Any]:
    """Find how fast the outputs change as the weights move, in one forward pass.

    Parameters
    ----------
    model, X, output
        As for `input_jacobian`, but not a pipeline.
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
    with _loaded(fitted, plan, X) as (workspace, run):
        write_direction(workspace, fitted.layout, direction)
        return run()


def _times(derivatives: NDArray[Any], slopes: NDArray[Any]) -> NDArray[Any]:
    return np.multiply(derivatives, slopes, out=derivatives, casting="same_kind")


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
    return plans.Subject(fitted.network.formulas, output, names)


@contextlib.contextmanager
def _loaded(fitted: Fitted, plan: Plan, X: Any) -> Iterator[tuple[Workspace, Callable[[], Any]]]:
    """Give a workspace with X and the weights, and a function that runs the plan on every row."""
    (axis,) = (axis for _, op, axis in plan.tables if op == "emit")
    result = np.empty((X.shape[0], fitted.network.sizes[axis]), X.dtype)
    values = fitted.network.values | fitted.weights(X.dtype)
    with contextlib.closing(fitted.open(X.dtype)) as workspace:
        routine = workspace.load(plan, min(len(result), workspace.block_rows))
        workspace.bind("X", X)
        workspace.bind("result", result)
        workspace.write(values | {plans.TARGET_SCALE: fitted.target_scale})

        def run() -> NDArray[Any]:
            routine.run(np.arange(len(result)))
            return result

        yield workspace, run
