"""The training job that every contestant is given, and its data."""

import math
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from nbmlp.backends.placement import Placement
from nbmlp.benchmark.files import DataFiles

SEED = 0
LEARNING_RATE = 1e-3
ALPHA = 1e-4
DTYPES = ("float32", "float64")
TASKS = ("classification", "regression")
DEFAULT_BATCH_SIZE = 200


@dataclass(frozen=True)
class Shape:
    """The size of a network and the length of its training.

    Attributes
    ----------
    layers : tuple of int
        The number of features, each hidden width, then the number of classes or targets.
    batch_size, steps_per_epoch, epochs : int
        Every batch is full, so the data have ``batch_size * steps_per_epoch`` rows.
    """

    layers: tuple[int, ...]
    batch_size: int
    steps_per_epoch: int
    epochs: int

    @classmethod
    def sized_for_timing(cls, layers: tuple[int, ...], batch_size: int) -> "Shape":
        """Choose a length that takes nbmlp a few tenths of a second on two cores.

        The length follows from arithmetic, not from a trial run, so that a command does the
        same work on every machine.
        """
        n_weights = sum(map(math.prod, pairwise(layers)))
        # Rough costs in floating-point operations: a step's overhead, products, update and units.
        step_cost = 4e6 + n_weights * (6 * batch_size + 100) + 200 * batch_size * sum(layers)
        steps = int(8e10 / step_cost)
        enough_for_every_class = math.ceil(2 * layers[-1] / batch_size)
        steps_per_epoch = max(min(steps // 10, 20_000 // batch_size), enough_for_every_class)
        return cls(layers, batch_size, steps_per_epoch, epochs=max(steps // steps_per_epoch, 3))

    @property
    def n_samples(self) -> int:
        """The number of rows in the data."""
        return self.batch_size * self.steps_per_epoch

    @property
    def steps(self) -> int:
        """The number of weight updates in a fit."""
        return self.steps_per_epoch * self.epochs

    def __str__(self) -> str:
        layers = "-".join(map(str, self.layers))
        return f"{layers}, batch {self.batch_size}, {self.n_samples} rows, {self.epochs} epochs"


@dataclass(frozen=True)
class Job:
    """A model to train with Adam on shuffled batches, for a fixed number of epochs.

    Attributes
    ----------
    shape : Shape
    dtype : {"float32", "float64"}
    task : {"classification", "regression"}
    parts : dict
        The estimator's parameters, such as ``activation``, where they are not the defaults.
    device : str
        ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
    precision : {"full", "tf32", "bfloat16"}
        That of nbmlp's products. It does not apply to the other contestants.
    n_models : int
        For the contestants that train several models, each from a seed of its own.
    files : DataFiles or None
        The data, if they are not to be synthetic.
    """

    shape: Shape
    dtype: str = "float32"
    task: str = "classification"
    parts: dict[str, object] = field(default_factory=dict)
    device: str = "cpu"
    precision: str = "full"
    n_models: int = 1
    files: DataFiles | None = None

    def __post_init__(self) -> None:
        if self.precision != "full" and (self.gpu is None or self.dtype != "float32"):
            raise ValueError(f"the precision {self.precision} needs --device cuda and float32")
        n_classes = self.shape.layers[-1]
        if self.task == "classification" and not 2 <= n_classes <= self.shape.n_samples:
            raise ValueError(
                "the last layer is the number of classes, which must be at least 2 and at most "
                f"the number of rows ({self.shape.n_samples}), not {n_classes}"
            )

    @property
    def gpu(self) -> int | None:
        """The GPU's number, or None for the CPU."""
        return Placement.parse(self.device).gpu

    def __str__(self) -> str:
        precision = "" if self.gpu is None else f", nbmlp's precision: {self.precision}"
        return f"{self.shape}, {self.dtype}{precision}"

    def warm_up(self) -> "Job":
        """Return one epoch of this job, which is enough to import, compile and start threads."""
        return replace(self, shape=replace(self.shape, epochs=1))

    def make_data(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a learnable ``X`` and ``y``, the same in every process."""
        if self.files is not None:
            return self.files.load(self.shape.n_samples, self.dtype, self.task)
        n_features, *_, n_outputs = self.shape.layers
        rng = np.random.default_rng(SEED)
        X = rng.standard_normal((self.shape.n_samples, n_features), dtype=np.float32)
        teacher = rng.normal(scale=n_features**-0.5, size=(n_features, n_outputs))
        # Unlike @, einsum wakes no BLAS threads, which would still be spinning in the timed fit.
        scores = np.einsum("ij,jk->ik", X, teacher)
        if self.task == "classification":
            y = scores.argmax(axis=1)
            y[:n_outputs] = range(n_outputs)  # A missing class would narrow the output layer.
        else:
            # Targets between 0 and 1 are also valid for losses, like Poisson's, that restrict them.
            y = (1 / (1 + np.exp(-scores))).astype(self.dtype)
            y = y.ravel() if n_outputs == 1 else y
        return X.astype(self.dtype), y
