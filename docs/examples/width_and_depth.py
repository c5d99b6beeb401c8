"""Width lowers the error, but depth multiplies the number of linear pieces where width adds.

On one input, a layer of n ReLUs has at most n + 1 pieces. Two ReLUs fold [0, 1] onto itself,
so d layers of two make a sawtooth of 2**d pieces.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning

from nbmlp import MLPRegressor

WIDTHS = (2, 8, 32, 128)
DEPTH = 5
X = np.linspace(0, 1, 513)[:, None]


def train(width: int, y: np.ndarray, seed: int) -> np.ndarray:
    """Fit one hidden layer, and return its predictions."""
    model = MLPRegressor(
        "squared_error", (width,), solver="lbfgs", alpha=0, max_iter=500, random_state=seed
    )
    centred = 8 * X - 4  # spreads the starting kinks over the data
    return model.set_params(tol=1e-8).fit(centred, y).predict(centred)


def folding_network() -> MLPRegressor:
    """Compose the tent map 2 relu(x) - 4 relu(x - 1/2) with itself, once in each layer."""
    model = MLPRegressor("squared_error", (2,) * DEPTH, random_state=0)
    model.partial_fit(X, X[:, 0])  # only sets the shapes
    copy, tent = np.array([[1.0, 1.0]]), np.array([[2.0], [-4.0]])
    model.coefs_ = [copy, *(tent @ copy for _ in range(DEPTH - 1)), tent]
    model.intercepts_ = [*(np.array([0.0, -0.5]) for _ in range(DEPTH)), np.zeros(1)]
    return model


def rmse(predicted: np.ndarray, y: np.ndarray) -> float:
    return float(np.sqrt(np.mean((predicted - y) ** 2)))


def count_turns(predicted: np.ndarray) -> int:
    """Count the peaks and valleys. Each one needs a kink, and one layer has a kink per unit."""
    slopes = np.diff(predicted)
    return int(np.count_nonzero(np.diff(np.sign(slopes[np.abs(slopes) > 1e-9]))))


def run(figure: Figure) -> dict[str, float]:
    """Return the error on a sine at each width, and how both networks fit the sawtooth."""
    left, right = figure.subplots(1, 2, width_ratios=(1, 2))
    sine = np.sin(4 * np.pi * X[:, 0])
    errors = [float(np.median([rmse(train(w, sine, s), sine) for s in range(3)])) for w in WIDTHS]
    left.loglog(WIDTHS, errors, "o-")
    left.set_xticks(WIDTHS, map(str, WIDTHS))
    left.set_yticks([0.01, 0.1, 1], ["0.01", "0.1", "1"])
    left.minorticks_off()
    left.set(title="One layer on a sine", xlabel="hidden units", ylabel="RMS error")

    sawtooth = 1 - np.abs(2 * (2 ** (DEPTH - 1) * X[:, 0] % 1) - 1)
    deep = folding_network().predict(X)
    attempts = [train(2 * DEPTH, sawtooth, seed) for seed in range(3)]
    shallow = min(attempts, key=lambda predicted: rmse(predicted, sawtooth))
    right.plot(X, sawtooth, color="0.8", linewidth=4, label="target")
    right.plot(X, deep, linewidth=1, label=f"{DEPTH} layers of 2")
    right.plot(X, shallow, linewidth=2, label=f"1 layer of {2 * DEPTH}")
    right.set(title=f"{2 * DEPTH} units on a sawtooth", xlabel="x", ylim=(-0.05, 1.3))
    right.legend(ncols=3, loc="upper center")
    return {
        **{f"sine error, width {w}": error for w, error in zip(WIDTHS, errors, strict=True)},
        "sawtooth error, deep": rmse(deep, sawtooth),
        "sawtooth error, shallow": rmse(shallow, sawtooth),
        "turns, deep": count_turns(deep),
        "turns, shallow": count_turns(shallow),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)  # max_iter is a chosen budget here
    figure = plt.figure(figsize=(9, 3), layout="constrained")
    for name, value in run(figure).items():
        print(f"{name:25} {value:.3g}")
    figure.savefig("width_and_depth.png", dpi=80)
