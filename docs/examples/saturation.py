"""A confidently wrong sigmoid: squared error barely moves it, and cross-entropy recovers.

With p = sigmoid(z), the slope of cross-entropy in z is p - y. That of squared error has another
factor, p(1 - p), which vanishes when the unit saturates, whether it is right or wrong.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from nbmlp import MLPClassifier

LOSSES = {"brier": "squared error", "log_loss": "cross-entropy"}


def run(figure: Figure) -> dict[str, np.ndarray]:
    """Return, for each loss, the true class's mean probability after 0, 1, ... 100 SGD steps."""
    rng = np.random.default_rng(0)
    y = np.arange(200) % 2
    X = rng.normal(2 * y - 1, 0.1)[:, None]
    axes, curves = figure.subplots(), {}
    for loss, label in LOSSES.items():
        model = MLPClassifier(
            (), loss=loss, solver="sgd", momentum=0, learning_rate_init=0.5, alpha=0, random_state=0
        )
        model.partial_fit(X, y, classes=[0, 1])
        model.coefs_, model.intercepts_ = [np.array([[-10.0]])], [np.zeros(1)]  # the wrong sign
        curve = []
        for _ in range(101):
            curve.append(model.predict_proba(X)[np.arange(len(y)), y].mean())
            model.partial_fit(X, y)  # one batch, so one step
        curves[loss] = np.array(curve)
        axes.plot(curve, linewidth=2, label=f'{label} (loss="{loss}")')
    axes.set(xlabel="SGD steps", ylabel="probability of the true class")
    axes.legend(loc="center right")
    return curves


if __name__ == "__main__":
    figure = plt.figure(figsize=(6, 3), layout="constrained")
    for loss, curve in run(figure).items():
        print(f"{loss:10} from {curve[0]:.5f} to {curve[-1]:.5f}")
    figure.savefig("saturation.png", dpi=90)
