"""Averaged SGD on a convex loss stays under its textbook bound.

After k steps of size a from w0, the mean weights have an expected excess loss of at most

    |w0 - w*|² / (2 a k) + a G² / 2,

where G² bounds the mean squared norm of the stochastic gradient at any weights. In logistic
regression, a row's gradient is (p - y) (x, 1) with |p - y| < 1, so G² is the mean of |x|² + 1.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning

from nbmlp import MLPClassifier, inspection

RATES = (0.01, 0.3)
N_SAMPLES, N_RUNS = 100, 10
EPOCHS = (1, 3, 10, 30, 100)
STEPS = N_SAMPLES * np.array(EPOCHS)  # a batch is one row


def descend(X: np.ndarray, y: np.ndarray, rate: float, epochs: int, seed: int) -> MLPClassifier:
    """Run plain SGD from w0 = 0, on single rows drawn with replacement."""
    return MLPClassifier(
        (),
        solver="sgd",
        momentum=0,
        alpha=0,
        learning_rate_init=rate,
        batch_size=1,
        replacement=True,
        average=True,
        weight_init=lambda random_state, fan_in, fan_out: np.zeros((fan_in, fan_out)),
        bias_init=0,
        max_iter=epochs,
        n_iter_no_change=np.inf,
        random_state=seed,
    ).fit(X, y)


def run(figure: Figure) -> dict[float, tuple[np.ndarray, np.ndarray]]:
    """Return, for each step size, the mean excess loss and its bound after each of `STEPS`."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_SAMPLES, 3))
    y = X @ [2.0, -1.0, 0.5] + rng.logistic(size=N_SAMPLES) > 0
    best = MLPClassifier((), solver="lbfgs", alpha=0, tol=1e-10, random_state=0).fit(X, y)
    squared_distance = np.sum(inspection.get_weights(best) ** 2)
    G2 = np.mean(np.sum(X**2, axis=1) + 1)

    axes, results = figure.subplots(), {}
    for rate in RATES:
        losses = [
            [inspection.objective(descend(X, y, rate, n, seed), X, y) for seed in range(N_RUNS)]
            for n in EPOCHS
        ]
        excess = np.mean(losses, axis=1) - inspection.objective(best, X, y)
        bound = squared_distance / (2 * rate * STEPS) + rate * G2 / 2
        results[rate] = excess, bound
        (line,) = axes.loglog(STEPS, bound, "--", label=f"bound, step size {rate}")
        axes.loglog(STEPS, excess, "o-", color=line.get_color(), label=f"measured, {rate}")
    axes.set(xlabel="steps, k", ylabel="mean excess loss")
    figure.legend(loc="outside right center")
    return results


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)  # max_iter is a chosen budget here
    figure = plt.figure(figsize=(7, 3), layout="constrained")
    for rate, (excess, bound) in run(figure).items():
        print(f"step size {rate}\n  excess {excess.round(4)}\n  bound  {bound.round(4)}")
    figure.savefig("averaged_sgd.png", dpi=90)
