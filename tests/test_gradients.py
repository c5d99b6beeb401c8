"""An epoch of plain SGD through the public estimators moves along the reference's gradients."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from nbmlp import MLPClassifier, MLPRegressor
from tests import reference

SIZES = [1, 2, 3, 5, 7, 8, 9, 13, 15, 16, 17, 31, 33, 63, 65, 67]
RATE, ALPHA = 0.125, 0.3
FUNCTIONS = {"cos": np.cos, "log_square": lambda z: np.log(z**2)}
TASKS = {
    "binary": reference.multilabel,
    "multiclass": reference.multiclass,
    "multilabel": reference.multilabel,
    "squared_error": reference.squared_error,
    "poisson": reference.poisson,
}


def targets(task, rng, n_samples, width):
    """Draw y as an estimator takes it, and as the loss sees it."""
    if task in ("binary", "multiclass"):
        n_classes = 2 if task == "binary" else min(max(width, 3), n_samples // 2)
        y = rng.permutation(n_samples) % n_classes
        return y, np.eye(n_classes)[y][:, task == "binary" :]
    if task == "multilabel":
        y = rng.integers(2, size=(n_samples, max(width, 2)))
    else:
        y = rng.poisson(1.0, (n_samples, width)) * 0.5
    return y[:, 0] if y.shape[1] == 1 else y, y


def check_epoch(task, activation, dtype, seed):
    rng = np.random.default_rng(seed)
    *widths, n_targets = rng.choice(SIZES, 2 + seed % 4).tolist()
    n_samples = int(rng.choice(SIZES[4:]))
    batch_size = n_samples if seed % 2 else int(rng.integers(n_samples // 2 + 1, n_samples))
    X = rng.normal(size=(n_samples, widths[0])) * (rng.random((n_samples, widths[0])) < 0.7)
    y, matrix = targets(task, rng, n_samples, n_targets)
    weights = rng.uniform(0.1, 2, n_samples) if seed % 3 else np.ones(n_samples)
    shapes = list(zip(widths, [*widths[1:], matrix.shape[1]], strict=True))
    coefs = [rng.normal(size=shape) / (2 + shape[0]) for shape in shapes]
    intercepts = [rng.uniform(0.8, 1.2, shape[1]) for shape in shapes]

    regressor = task in ("squared_error", "poisson")
    model = (MLPRegressor(loss=task) if regressor else MLPClassifier()).set_params(
        hidden_layer_sizes=widths[1:],
        activation=FUNCTIONS.get(activation, activation),
        solver="sgd",
        momentum=0,
        learning_rate_init=RATE,
        alpha=ALPHA,
        batch_size=batch_size,
        shuffle=False,
        max_iter=1,
        warm_start=True,
        random_state=0,
    )
    table = sparse.csr_array(X.astype(dtype)) if seed % 5 == 4 else X.astype(dtype)
    with pytest.warns(ConvergenceWarning):
        model.fit(table, y)
    model.coefs_ = [W.astype(dtype) for W in coefs]
    model.intercepts_ = [b.astype(dtype) for b in intercepts]
    with pytest.warns(ConvergenceWarning):
        model.fit(table, y, sample_weight=weights if seed % 3 else None)

    loss, options = 0.0, {"activation": activation, "loss": TASKS[task], "alpha": ALPHA}
    for start in range(0, n_samples, batch_size):
        batch = [array[start : start + batch_size] for array in (X, matrix, weights)]
        value, gradients = reference.objective(coefs, intercepts, *batch, **options)
        loss += value * len(batch[0]) / n_samples
        for parameter, gradient in zip(coefs + intercepts, gradients, strict=True):
            parameter -= RATE * gradient
    tolerance = 2e-5 if dtype == np.float32 else 1e-12
    assert model.loss_ == pytest.approx(loss, rel=tolerance)
    for actual, expected in zip(model.coefs_ + model.intercepts_, coefs + intercepts, strict=True):
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=f"seed {seed}")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("task", "activation"),
    [
        ("binary", "logistic"),
        ("multiclass", "relu"),
        ("multiclass", "cos"),
        ("multilabel", "tanh"),
        ("squared_error", "identity"),
        ("poisson", "logistic"),
    ],
)
def test_sgd_follows_the_reference_gradient(task, activation, dtype):
    for seed in range(20):
        check_epoch(task, activation, dtype, seed)


def test_an_activation_that_is_infinite_at_zero():
    for seed in (1, 3, 5, 7):  # one batch each: a second step would magnify rounding
        check_epoch("multiclass", "log_square", np.float64, seed)
