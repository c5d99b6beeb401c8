"""The work around the training steps, which an estimator's ``fit`` does for itself."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_X_y

from nbmlp.benchmark.job import SEED, Job, Shape


class Prepared(NamedTuple):
    """What a training loop starts from.

    Attributes
    ----------
    X : ndarray of shape (n_samples, n_features)
    labels : ndarray of shape (n_samples,)
        Class indices, which are floats like X if there are two classes.
    layers : list of (weights, bias)
        Two classes have one output.
    epochs : iterator of ndarray of shape (steps_per_epoch, batch_size)
        The rows of each batch, shuffled when that epoch is reached.
    """

    X: np.ndarray
    labels: np.ndarray
    layers: list[tuple[np.ndarray, np.ndarray]]
    epochs: Iterator[np.ndarray]


def prepare(job: Job, X: np.ndarray, y: np.ndarray) -> Prepared:
    """Check the data, then draw the weights and row orders that scikit-learn would draw."""
    return prepare_each(job, X, y)[0]


def prepare_each(job: Job, X: np.ndarray, y: np.ndarray) -> list[Prepared]:
    """Do so for each of the job's models."""
    X, y = check_X_y(X, y)
    classes, labels = np.unique(y, return_inverse=True)
    widths = list(job.shape.layers)
    if len(classes) == 2:
        widths[-1], labels = 1, labels.astype(X.dtype)
    models = []
    for rng in map(np.random.RandomState, range(SEED, SEED + job.n_models)):
        layers = []
        for fan_in, fan_out in pairwise(widths):
            bound = np.sqrt(6 / (fan_in + fan_out))
            drawn = rng.uniform(-bound, bound, (fan_in + 1, fan_out)).astype(X.dtype, copy=False)
            layers.append((drawn[:-1], drawn[-1]))
        models.append(Prepared(X, labels, layers, shuffled_epochs(job.shape, rng)))
    return models


def shuffled_epochs(shape: Shape, rng: np.random.RandomState) -> Iterator[np.ndarray]:
    """Yield each epoch's rows, with a line for each batch."""
    order = np.arange(shape.n_samples)
    for _ in range(shape.epochs):
        rng.shuffle(order)
        yield order.reshape(-1, shape.batch_size)


def activation_name(job: Job) -> str:
    """Return the name of the hidden layers' activation."""
    return str(job.parts.get("activation", "relu"))
