"""The loss decides what a network learns about y: its mean, median, spread or whole density."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning

from nbmlp import MLPRegressor

GRID = np.linspace(-0.95, 0.95, 100)


def train(loss: str, x: np.ndarray, y: np.ndarray) -> MLPRegressor:
    model = MLPRegressor(
        loss, (16, 16), "tanh", learning_rate="cosine", learning_rate_init=0.03, random_state=0
    )
    return model.set_params(n_iter_no_change=np.inf).fit(x[:, None], y)


def mean_and_median(axes: Axes, rng: np.random.Generator) -> dict[str, float]:
    """Exponential noise has a mean of 1 but a median of log 2."""
    x = rng.uniform(-1, 1, 4000)
    y = np.sin(3 * x) + rng.exponential(size=x.size)
    truths = {"mean": np.sin(3 * GRID) + 1, "median": np.sin(3 * GRID) + np.log(2)}
    axes.plot(x[:400], y[:400], ".", color="0.8", markersize=3)
    distances = {}
    for loss in ("squared_error", "absolute_error"):
        predicted = train(loss, x, y).predict(GRID[:, None])
        axes.plot(GRID, predicted, linewidth=2.5, label=loss)
        for name, truth in truths.items():
            distances[f"{loss} from the {name}"] = float(np.abs(predicted - truth).mean())
    for (name, truth), style in zip(truths.items(), ("k--", "k:"), strict=True):
        axes.plot(GRID, truth, style, linewidth=1, label=f"true {name}")
    axes.set(title="Skewed noise", ylim=(-1.1, 4.2))
    return distances


def growing_noise(axes: Axes, rng: np.random.Generator) -> dict[str, float]:
    """The standard deviation grows sevenfold from left to right."""
    x = rng.uniform(-1, 1, 4000)
    y = rng.normal(np.sin(3 * x), 0.4 + 0.3 * x)
    mean, std = train("gaussian", x, y).predict(GRID[:, None], return_std=True)
    true_std, sides = 0.4 + 0.3 * GRID, np.array([[-2], [2]])
    axes.plot(x[:400], y[:400], ".", color="0.8", markersize=3)
    axes.plot(GRID, (mean + sides * std).T, "C2", linewidth=2.5, label=["gaussian, ±2 std", None])
    truth = np.sin(3 * GRID) + sides * true_std
    axes.plot(GRID, truth.T, "k--", linewidth=1, label=["true", None])
    axes.set(title="Noise that depends on x")
    return {"gaussian's relative error in std": float(np.abs(std / true_std - 1).mean())}


def many_valued_inverse(axes: Axes, rng: np.random.Generator) -> dict[str, float]:
    """x = y³ - y has three solutions near x = 0. Squared error can give only one value."""
    y = rng.uniform(-1.35, 1.35, 4000)
    x = y**3 - y + rng.normal(0, 0.02, y.size)
    mixture = train("gaussian_mixture", x, y)
    curve = np.sort(y)
    axes.plot(curve**3 - curve, curve, "k--", linewidth=1, label="true")
    draws = mixture.sample(x[:500, None], 1, random_state=0)
    axes.plot(x[:500], draws, "C3.", markersize=3, label="gaussian_mixture draws", zorder=1)
    axes.plot(GRID, train("squared_error", x, y).predict(GRID[:, None]), label="squared_error")
    axes.set(title="A many-valued inverse", ylim=(-1.5, 2.4))

    # At x = 0 the branches are -1, 0 and 1. The slopes there give them 1/4, 1/2 and 1/4 of y.
    draws = mixture.sample([[0.0]], 4000, random_state=0)
    return {f"draws near {b}": float(np.mean(np.abs(draws - b) < 0.15)) for b in (-1, 0, 1)}


def run(figure: Figure) -> dict[str, float]:
    """Draw the three lessons, and return how close each fit is to the truth."""
    lessons, results = (mean_and_median, growing_noise, many_valued_inverse), {}
    for axes, lesson in zip(figure.subplots(1, 3), lessons, strict=True):
        results.update(lesson(axes, np.random.default_rng(0)))
        axes.set(xlabel="x", ylabel="y")
        axes.legend(loc="upper left", fontsize="small")
    return results


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)  # max_iter is a chosen budget here
    figure = plt.figure(figsize=(10, 3.3), layout="constrained")
    for name, value in run(figure).items():
        print(f"{name:35} {value:.3f}")
    figure.savefig("output_distributions.png", dpi=72)
