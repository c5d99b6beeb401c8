"""XOR needs a hidden layer: no linear model does better than 0.5 everywhere."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from nbmlp import MLPRegressor

X = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
y = np.array([0.0, 1.0, 1.0, 0.0])


def train(*widths: int) -> MLPRegressor:
    model = MLPRegressor("squared_error", widths, solver="lbfgs", alpha=0, tol=1e-8, random_state=0)
    return model.fit(X, y)


def run(figure: Figure) -> dict[str, np.ndarray]:
    """Draw three models, and return what each predicts at the four corners."""
    assigned = train(2)  # the fit only sets the shapes
    assigned.coefs_ = [np.array([[1.0, 1.0], [1.0, 1.0]]), np.array([[1.0], [-2.0]])]
    assigned.intercepts_ = [np.array([0.0, -1.0]), np.array([0.0])]
    models = {"linear": train(), "2 units, assigned": assigned, "16 units, trained": train(16)}
    predictions = {name: model.predict(X) for name, model in models.items()}

    grid = np.stack(np.meshgrid(*[np.linspace(-0.25, 1.25, 100)] * 2), axis=-1)
    for axes, (name, model) in zip(figure.subplots(1, 3), models.items(), strict=True):
        surface = model.predict(grid.reshape(-1, 2)).reshape(100, 100)
        levels = np.linspace(-0.125, 1.125, 6)
        bands = axes.contourf(*grid.transpose(2, 0, 1), surface, levels, cmap="RdBu", extend="both")
        for corner, value in zip(X, predictions[name], strict=True):
            label = f"{abs(value):.2f}"
            axes.text(corner[0], corner[1], label, ha="center", va="center", bbox={"fc": "white"})
        axes.set(title=name, xlabel="$x_1$", ylabel="$x_2$", xticks=[0, 1], yticks=[0, 1])
    figure.colorbar(bands, label="prediction", ticks=[0, 0.5, 1])
    return predictions


if __name__ == "__main__":
    figure = plt.figure(figsize=(9, 3), layout="constrained")
    for name, values in run(figure).items():
        print(f"{name:20}", values.round(3))
    figure.savefig("xor.png", dpi=90)
