"""Built-in regularizers. Each one's `order` places it among those that have the same method."""

from typing import Any

import numpy as np

from nbmlp.graph.random import Random
from nbmlp.hookspecs import hookimpl
from nbmlp.network.objective import Objective
from nbmlp.network.parts import Regularizer
from nbmlp.network.settings import require_setting

Weights = dict[str, Any]


def _drop(values: Any, rng: Random, rate: float) -> Any:
    return np.where(rng.uniform(size=values.shape) < rate, 0, values * (1 / (1 - rate)))


def _norm(gradient: Weights) -> Any:
    return np.sqrt(sum(np.sum(g**2) for g in gradient.values()))


class _Dropping(Regularizer):
    def check(self, *, rate: float) -> None:
        require_setting(0 <= rate < 1, "The dropout rate must be in [0, 1)", rate)


class Dropout(_Dropping):
    """Zero each hidden output with probability `rate`, and scale the rest to keep the mean."""

    def perturb_hidden(self, h: Any, rng: Random, *, rate: float = 0.5) -> Any:
        return _drop(h, rng, rate)


class InputDropout(_Dropping):
    """The same for each feature."""

    order = 30

    def perturb_batch(self, x: Any, y: Any, weight: Any, rng: Random, *, rate: float = 0.2) -> Any:
        return _drop(x, rng, rate), y, weight


class GaussianNoise(Regularizer):
    """Add noise of standard deviation `std` to each feature."""

    order = 20

    def perturb_batch(self, x: Any, y: Any, weight: Any, rng: Random, *, std: float = 0.1) -> Any:
        return x + rng.normal(0, std, size=x.shape), y, weight

    def check(self, *, std: float) -> None:
        require_setting(std >= 0, "gaussian_noise needs a std of at least 0", std)


class Mixup(Regularizer):
    """Blend each sample with another, in a proportion drawn from Beta(`alpha`, `alpha`).

    Each of the two also counts by its sample weight, so one with none leaves no trace.
    """

    order = 10

    def perturb_batch(self, x: Any, y: Any, weight: Any, rng: Random, *, alpha: float = 0.2) -> Any:
        proportion, partner = rng.beta(alpha, alpha), rng.permutation(x.shape[0])
        own, other = proportion * weight, (1 - proportion) * weight[partner]
        share = np.where(own + other > 0, own / (own + other), 1)
        x, blend = (share * v + (1 - share) * v[partner] for v in (x, y))
        nearer = np.where(share > 0.5, y, y[partner])  # which stands in if a target is missing
        return x, np.where(np.isnan(blend), nearer, blend), own + other

    def check(self, *, alpha: float) -> None:
        require_setting(alpha > 0, "mixup needs an alpha above 0", alpha)


class Adversarial(Regularizer):
    """Train on the inputs that signed-gradient steps reach, within `epsilon` of each feature."""

    order, takes_sparse = 10, False

    def gradient(
        self,
        objective: Objective,
        weights: Weights,
        x: Any,
        y: Any,
        *,
        epsilon: float = 0.1,
        steps: int = 1,
    ) -> Weights:
        change, stride = 0.0, epsilon * min(1, 2.5 / steps)  # enough to cross the box
        for _ in range(steps):
            slope = objective.input_gradient(weights, x + change, y)
            change = np.clip(change + stride * np.sign(slope), -epsilon, epsilon)
        return objective.gradient(weights, x + change, y)

    def check(self, *, epsilon: float, steps: int) -> None:
        require_setting(epsilon >= 0, "adversarial needs an epsilon of at least 0", epsilon)
        is_count = isinstance(steps, int | np.integer) and 1 <= steps <= 50
        require_setting(
            bool(is_count), "adversarial needs a whole number of steps from 1 to 50", steps
        )


class SAM(Regularizer):
    """Sharpness-aware minimisation: use the gradient at the worst weights within `radius`."""

    order = 20

    def gradient(
        self, objective: Objective, weights: Weights, x: Any, y: Any, *, radius: float = 0.05
    ) -> Weights:
        ascent = objective.gradient(weights, x, y)
        scale = radius / (_norm(ascent) + 1e-12)
        moved = {name: w + scale * ascent[name] for name, w in weights.items()}
        return objective.gradient(moved, x, y)

    def check(self, *, radius: float) -> None:
        require_setting(radius >= 0, "sam needs a radius of at least 0", radius)


class GradientClipping(Regularizer):
    """Scale the whole gradient down, if its norm is above `max_norm`."""

    order = 90

    def gradient(
        self, objective: Objective, weights: Weights, x: Any, y: Any, *, max_norm: float = 1.0
    ) -> Weights:
        gradient = objective.gradient(weights, x, y)
        scale = np.minimum(max_norm / (_norm(gradient) + 1e-6), 1)
        return {name: scale * g for name, g in gradient.items()}

    def check(self, *, max_norm: float) -> None:
        require_setting(max_norm > 0, "gradient_clipping needs a max_norm above 0", max_norm)


class WeightDecay(Regularizer):
    """Shrink the weights by the learning rate times `decay`, as AdamW does."""

    order, decays = 10, True

    def constrain(self, W: Any, *, decay: float = 0.01, previous: Any, learning_rate: Any) -> Any:
        return W - learning_rate * decay * previous

    def check(self, *, decay: float) -> None:
        require_setting(decay >= 0, "weight_decay needs a decay of at least 0", decay)


class MaxNorm(Regularizer):
    """Scale each unit's incoming weights down, if their norm is above `limit`."""

    order = 90

    def constrain(self, W: Any, *, limit: float = 3.0) -> Any:
        return W * (limit / np.maximum(np.linalg.norm(W, axis=0, keepdims=True), limit))

    def check(self, *, limit: float) -> None:
        require_setting(limit > 0, "max_norm needs a limit above 0", limit)


@hookimpl
def nbmlp_regularizers() -> dict[str, Any]:
    return {
        "adversarial": Adversarial(),
        "dropout": Dropout(),
        "gaussian_noise": GaussianNoise(),
        "gradient_clipping": GradientClipping(),
        "input_dropout": InputDropout(),
        "l1": np.absolute,
        "l2": np.square,
        "max_norm": MaxNorm(),
        "mixup": Mixup(),
        "sam": SAM(),
        "weight_decay": WeightDecay(),
    }
