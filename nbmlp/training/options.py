"""What a run of training is given, and what it leaves for the next one."""

from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from nbmlp.backends.placement import Placement
from nbmlp.graph.random import COUNTER_LIMIT
from nbmlp.network.description import Network
from nbmlp.network.parameters import Weights
from nbmlp.network.rules import Rule


class Data(NamedTuple):
    """Checked training data, all of one float type.

    Attributes
    ----------
    X : ndarray, CSR array, Converted, DeviceArray or Selection, of shape (n_samples, n_features)
    y : ndarray of shape (n_samples, n_targets)
        For several exclusive classes, one column of class numbers.
    sample_weight : ndarray of shape (n_samples,) or None
    """

    X: Any
    y: NDArray[Any]
    sample_weight: NDArray[Any] | None


@dataclass(frozen=True)
class Options:
    """The estimators' parameters that steer training, and what is particular to this call.

    Attributes
    ----------
    solver : str
        A registered name, or a function's with brackets after it.
    is_incremental : bool
        Whether the call is `partial_fit`, which takes one epoch on some of the rows.
    stop : Event or None
        Set by another thread to end the fit as Ctrl-C would.
    rule : Rule or None
        The optimizer's step, once the network is known. A full-batch solver has none.
    """

    solver: str
    batch_size: int | str
    learning_rate: Any
    learning_rate_init: float
    power_t: float
    max_iter: int
    shuffle: bool
    tol: float
    verbose: int
    early_stopping: bool
    validation_fraction: float
    n_iter_no_change: float
    max_fun: int
    weight_init: Any
    bias_init: float | None
    replacement: bool
    average: float
    warmup_steps: int
    placement: Placement
    is_incremental: bool
    stop: Event | None
    rule: Rule | None

    @property
    def rows_per_batch(self) -> int:
        """The batch size, if there are enough rows."""
        return 200 if self.batch_size == "auto" else int(self.batch_size)

    def sizes_for(self, network: Network) -> dict[str, int]:
        """Give the lengths of a network's axes, and of any others that the rule has."""
        return self.rule.sizes if self.rule else network.sizes


class Snapshot(NamedTuple):
    """The weights after some step, the optimiser's moments, and the steps that those have seen."""

    weights: Weights
    moments: Weights
    n_steps: int


class BestEpoch(TypedDict):
    """What early stopping would restore, kept by a checkpoint that holds later weights.

    Attributes
    ----------
    weights, moments, n_steps
        The `Snapshot` of that epoch.
    fingerprint : int
        A summary of the checkpoint's own weights. Once those are edited, this epoch is void.
    """

    weights: Weights
    moments: Weights
    n_steps: int
    fingerprint: int


class Progress(TypedDict):
    """All that `partial_fit` and a warm start need to carry on, besides the weights.

    Attributes
    ----------
    random_state : RandomState
        The generator that shuffles rows.
    seed : int
        The seed of the formulas' own random draws.
    split : tuple or None
        The generator's state when the validation rows were first drawn.
    order : ndarray or None
        The last epoch's permutation of the training rows.
    moments : dict
        The optimiser's arrays.
    n_steps, n_samples_seen : int
        The steps that those moments have seen, and the rows that the model has.
    learning_rate_init, n_rate_cuts
        The adaptive schedule: where it began, and how often it has cut the rate since.
    best_loss, n_bad_epochs
        The patience rule's state.
    n_epochs : int
        The epochs finished in all.
    first_averaged, fingerprint
        The first step that the average includes, if it has begun, and a summary of the average.
    best : BestEpoch
        Only in a checkpoint whose last epoch was not the best.
    """

    random_state: np.random.RandomState
    seed: int
    split: Any
    order: NDArray[Any] | None
    moments: Weights
    n_steps: int
    n_samples_seen: int
    learning_rate_init: float
    n_rate_cuts: int
    best_loss: float
    n_bad_epochs: int
    n_epochs: int
    first_averaged: int | None
    fingerprint: int
    best: NotRequired[BestEpoch]


def new_progress(random_state: np.random.RandomState, options: Options) -> Progress:
    """Start afresh. Drawing the seed leaves the generator where scikit-learn's would be."""
    state = random_state.get_state(legacy=False)
    seed = int(random_state.randint(COUNTER_LIMIT))
    random_state.set_state(state)
    return Progress(
        random_state=random_state,
        seed=seed,
        split=None,
        order=None,
        moments={},
        n_steps=0,
        n_samples_seen=0,
        learning_rate_init=options.learning_rate_init,
        n_rate_cuts=0,
        best_loss=np.inf,
        n_bad_epochs=0,
        n_epochs=0,
        first_averaged=None,
        fingerprint=0,
    )


def without_moments(progress: Progress) -> Progress:
    """Make the optimizer start afresh, from the latest weights or from a checkpoint's best."""
    progress = progress.copy()
    progress["moments"], progress["n_steps"] = {}, 0
    if best := progress.get("best"):
        progress["best"] = best = best.copy()
        best["moments"], best["n_steps"] = {}, 0
    return progress
