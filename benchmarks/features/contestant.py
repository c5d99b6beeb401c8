"""nbmlp's side of each entry: a fit, or one derivative over all the rows for each epoch."""

import functools

import numpy as np

from benchmarks.features.entries import DERIVATIVE
from benchmarks.features.extensions import targets_for
from benchmarks.peers.preparation import prepare
from nbmlp import MLPClassifier, inspection
from nbmlp.benchmark.contestants import fit_nbmlp
from nbmlp.benchmark.job import ALPHA, Job, Shape
from nbmlp.inspection.fitted import Fitted
from nbmlp.inspection.objectives import _compiled


def fit(job: Job, X: np.ndarray, y: np.ndarray) -> list[float]:
    """Return each epoch's loss, or for a Hessian the curvature along the weights themselves."""
    if DERIVATIVE not in job.parts:
        return fit_nbmlp(job, X, targets_for(job, y))
    model, epochs = _untrained(job.warm_up().shape, job.dtype), range(job.shape.epochs)
    if job.parts[DERIVATIVE] == "gradient":
        # objective_and_gradient would set up on every call, and so flatter the Hessian.
        fitted = Fitted(model)
        with _compiled(fitted, fitted.data(X, y, None), None, with_gradient=True) as compiled:
            return [compiled.value_and_gradient()[0] for _ in epochs]
    direction = inspection.get_weights(model)
    with inspection.Hessian(model, X, y) as hessian:
        # Unlike a dot product, this sum wakes no BLAS threads.
        return [np.sum(direction * (hessian @ direction)) for _ in epochs]


@functools.cache
def _untrained(shape: Shape, dtype: str) -> MLPClassifier:
    """Return a classifier at its starting weights. The warm-up makes it, outside the timing."""
    job = Job(shape, dtype)
    X, y = job.make_data()
    model = MLPClassifier(shape.layers[1:-1], alpha=ALPHA).partial_fit(X, y, classes=np.unique(y))
    model.coefs_, model.intercepts_ = map(list, zip(*prepare(job, X, y).layers, strict=True))
    return model
