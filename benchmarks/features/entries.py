"""Every entry of the toolbox, as the estimator's parameters that turn it on."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

import nbmlp
from benchmarks.features import extensions
from nbmlp.benchmark.job import SEED, Job, Shape

Parts = dict[str, Any]

CHEAP = 1.25  # the limit of an elementwise activation, a loss, a penalty or dropout
LEAST_LEAD = 5.0  # over PyTorch, for every entry
DERIVATIVE = "derivative"  # a job with this part evaluates that derivative, and trains nothing


class Entry(NamedTuple):
    """One feature, and the plain model that its cost is measured against.

    Attributes
    ----------
    parts : dict or callable
        The estimator's parameters, or a function that gives them for a `Shape`.
    limit : float or None
        The most that it should cost on the ``deep`` shape, as a multiple of the plain model.
    task : {"classification", "regression"}
    is_random : bool
        Whether the two libraries draw different numbers, so that their losses differ.
    """

    parts: Parts | Callable[[Shape], Parts]
    limit: float | None = None
    task: str = "classification"
    is_random: bool = False

    def job(self, shape: Shape, dtype: str) -> Job:
        """Return the job that uses the feature."""
        parts = self.parts(shape) if callable(self.parts) else self.parts
        return Job(shape, dtype, self.task, parts)


def plain(job: Job) -> Job:
    """Return the job with ReLU and its task's default loss, or the gradient for a derivative."""
    parts: Parts = {DERIVATIVE: "gradient"} if DERIVATIVE in job.parts else {}
    return Job(job.shape, job.dtype, job.task, parts)


def softsign(x: float) -> float:
    return x / (1 + x) if x > 0 else x / (1 - x)


def softsign_slope(x: float) -> float:
    return 1 / (1 + abs(x)) ** 2


def _half_connected(shape: Shape) -> Parts:
    rng = np.random.default_rng(SEED)
    masks = [rng.random(size) < 0.5 for size in pairwise(shape.layers[:-1])]
    return {"connectivity": [*masks, None]}


def _frozen_hidden_layers(shape: Shape) -> Parts:
    return {"frozen_layers": list(range(len(shape.layers) - 2))}


def _regularizer(name: str, value: float, limit: float | None, is_random: bool) -> Entry:
    return Entry({"regularizers": {name: value}}, limit, is_random=is_random)


_ELEMENTWISE_UNITS = (
    *("relu", "abs", "cos", "elu", "gelu", "hard_tanh", "identity", "leaky_relu", "logistic"),
    *("mish", "prelu", "selu", "sigmoid", "silu", "softplus", "tanh"),
)
_OTHER_UNITS = "maxout", "rbf", "softmax", "swiglu"
_CLASSIFICATION_LOSSES = "log_loss", "brier", "focal", "label_smoothing"
_REGRESSION_LOSSES = (
    *("squared_error", "absolute_error", "gamma", "gaussian", "gaussian_mixture", "huber"),
    *("poisson", "quantile", "tweedie"),
)
# Each one's main setting, limit and randomness. The two norms are small enough to take effect.
_REGULARIZERS = {
    "l1": (1e-4, CHEAP, False),
    "l2": (1e-4, CHEAP, False),
    "weight_decay": (0.01, CHEAP, False),
    "max_norm": (1.0, None, False),
    "dropout": (0.2, CHEAP, True),
    "input_dropout": (0.2, CHEAP, True),
    "gaussian_noise": (0.1, None, True),
    "mixup": (0.2, None, True),
    "adversarial": (0.1, 2.2, False),
    "sam": (0.05, 2.2, False),
    "gradient_clipping": (0.1, None, False),
}

# relu, log_loss, squared_error and adam are the plain models themselves, so they show the noise.
ENTRIES = {
    **{name: Entry({"activation": name}, CHEAP) for name in _ELEMENTWISE_UNITS},
    "elementwise": Entry({"activation": nbmlp.elementwise(softsign, softsign_slope)}, CHEAP),
    **{name: Entry({"activation": name}) for name in _OTHER_UNITS},
    **{name: Entry({"loss": name}, CHEAP) for name in _CLASSIFICATION_LOSSES},
    **{name: Entry({"loss": name}, CHEAP, "regression") for name in _REGRESSION_LOSSES},
    "gaussian_full": Entry(
        {"loss": nbmlp.Loss("gaussian", covariance="full")}, CHEAP, "regression"
    ),
    **{name: _regularizer(name, *row) for name, row in _REGULARIZERS.items()},
    "batch_norm": Entry({"normalization": "batch"}, 1.5),
    "layer_norm": Entry({"normalization": "layer"}, 1.5),
    "skip_connections": Entry({"skip_connections": True}),
    "connectivity": Entry(_half_connected),
    "replacement": Entry({"replacement": True}),
    "average": Entry({"average": True}),
    "cosine": Entry({"learning_rate": "cosine"}),
    "adam": Entry({"solver": "adam"}, 1.1),
    "sgd": Entry({"solver": "sgd"}, 1.1),
    "lion": Entry({"solver": extensions.lion}, 1.1),
    "muon": Entry({"solver": "muon"}),
    "frozen_layers": Entry(_frozen_hidden_layers, 0.5),
    "missing_targets": Entry({"missing_targets": "ignore"}, 1.05, "regression"),
    "soft_labels": Entry({"soft_labels": True}, CHEAP),
    "exposure": Entry({"loss": extensions.exposed}, CHEAP, "regression"),
    "rrelu": Entry({"activation": extensions.rrelu}, is_random=True),
    "crelu": Entry({"activation": extensions.crelu}),
    "rational": Entry({"activation": extensions.rational}),
    "hessian_product": Entry({DERIVATIVE: "hessian_product"}, 3.0),
}
