"""Two worst cases: adversarial training guards the inputs, and SAM guards the weights."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from scipy.sparse.linalg import eigsh
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from nbmlp import MLPClassifier, inspection

EPSILONS = (0.0, 0.05, 0.1, 0.15, 0.2)
RADII = (0.0, 0.05, 0.1, 0.2)

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(X / 16, y, random_state=0)


def train(**regularizers: float) -> MLPClassifier:
    model = MLPClassifier(
        (64,), solver="sgd", learning_rate_init=0.1, regularizers=regularizers, random_state=0
    )
    return model.set_params(max_iter=100, n_iter_no_change=np.inf).fit(X_train, y_train)


def accuracy_under_attack(model: MLPClassifier, epsilon: float) -> float:
    """Move each test pixel by up to `epsilon`, in ten steps up the loss."""
    attacked = X_test
    for _ in range(10):
        slope = inspection.input_gradient(model, attacked, y_test)
        attacked = attacked + epsilon / 4 * np.sign(slope)
        attacked = attacked.clip(X_test - epsilon, X_test + epsilon).clip(0, 1)
    return model.score(attacked, y_test)


def sharpness(model: MLPClassifier) -> float:
    """Return the top eigenvalue of the training objective's Hessian."""
    with inspection.Hessian(model, X_train, y_train) as hessian:
        start = np.random.default_rng(0).normal(size=hessian.shape[0])
        return float(eigsh(hessian, k=1, which="LA", v0=start, tol=1e-4)[0][0])


def run(figure: Figure) -> dict[str, np.ndarray]:
    """Return two models' accuracies at each of `EPSILONS`, and the sharpness at each of `RADII`."""
    left, right = figure.subplots(1, 2)
    plain, results = train(), {}
    for name, model in {"plain": plain, "adversarial": train(adversarial=0.1)}.items():
        results[name] = np.array([accuracy_under_attack(model, size) for size in EPSILONS])
        left.plot(EPSILONS, results[name], "o-", label=name)
    left.set(xlabel="largest change to a pixel", ylabel="test accuracy", xticks=EPSILONS)
    left.legend(title="training")

    models = [train(sam=radius) if radius else plain for radius in RADII]
    results["sharpness"] = np.array([sharpness(model) for model in models])
    labels = [str(radius or "no SAM") for radius in RADII]
    bars = right.bar(labels, results["sharpness"], color=["C0", "C2", "C2", "C2"])
    right.bar_label(bars, fmt="%.2f")
    right.set(xlabel="SAM's radius", ylabel="top eigenvalue of the Hessian", ymargin=0.12)
    return results


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)  # max_iter is a chosen budget here
    figure = plt.figure(figsize=(8, 3), layout="constrained")
    for name, values in run(figure).items():
        print(f"{name:12}", values.round(3))
    figure.savefig("robustness.png", dpi=90)
