"""From an estimator and Dask collections to a trainer: survey, shuffle, and starting weights."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from nbmlp.backends.placement import Placement
from nbmlp.dask import reading, shards
from nbmlp.dask.acceleration import Acceleration, replicas_fed
from nbmlp.dask.cluster import PLUGIN_ADVICE, Cluster, Parcel
from nbmlp.dask.reading import Encoder, Survey
from nbmlp.dask.replicas import Setup
from nbmlp.dask.shards import Layout, Shard
from nbmlp.dask.trainer import ClusterTrainer
from nbmlp.estimators import parameters, weights
from nbmlp.estimators.base import Given
from nbmlp.estimators.design import read_source
from nbmlp.estimators.mismatch import check_same_scale
from nbmlp.estimators.scoring import own_scoring
from nbmlp.estimators.state import new_state
from nbmlp.network.description import Network
from nbmlp.network.initialization import Parameters, without_absent
from nbmlp.sklearn_private import InvalidParameterError
from nbmlp.training.options import Data, Progress, new_progress
from nbmlp.training.solvers import STOCHASTIC_SOLVERS

_OWN_SCORES = {"classification": "accuracy", "regression": "r2"}


def _refuse_local_settings(estimator: Any) -> None:
    scorings = None, "loss", "brier", _OWN_SCORES[estimator._estimator_task]
    for name, is_refused, reason in [
        ("solver", estimator.solver not in STOCHASTIC_SOLVERS, "it needs all rows in each step"),
        ("shuffle", not estimator.shuffle, "the rows are shuffled across the partitions"),
        ("average", estimator.average, "each round begins from the replicas' own average"),
        ("normalization", estimator.normalization == "batch", "its statistics cannot be averaged"),
        ("scoring", estimator.scoring not in scorings, f"pieces add up only for {scorings}"),
    ]:
        if is_refused:
            raise InvalidParameterError(
                f"{name}={getattr(estimator, name)!r} cannot be distributed: {reason}."
            )


def _heaviest(group: list[Shard]) -> Shard:
    """Choose a shard to stand for all. The shuffle has made each a random sample."""
    return max(group, key=lambda shard: shard.weight)


class Preparation:
    """One fit's way to its first round. It sets what the estimator learns of the data.

    Parameters
    ----------
    inherited : dict
        The attributes that a warm start carries on from.
    """

    def __init__(self, estimator: Any, inherited: dict[str, Any]) -> None:
        _refuse_local_settings(estimator)
        self._estimator, self._inherited = estimator, inherited
        self._previous = inherited.get("_state")
        self._options = parameters.training_options(estimator, incremental=False)
        self._hidden = parameters.hidden_widths(estimator.hidden_layer_sizes)
        self._source = read_source(estimator, is_sparse=False)
        is_own = estimator.scoring == _OWN_SCORES[estimator._estimator_task]
        self._scoring = "score" if is_own else own_scoring(estimator)

    def make_trainer(
        self, cluster: Cluster, given: Given, held_out: Given | None
    ) -> ClusterTrainer:
        estimator, options, previous = self._estimator, self._options, self._previous
        dtype = parameters.training_dtype(estimator, previous, options.placement)
        survey = reading.survey(cluster, estimator, given, dtype, reset=previous is None)
        encoder, values, progress = self._design(survey)
        network, dtype, seed = encoder.network, survey.dtype, progress["seed"]
        if estimator.n_replicas is None:
            n_rows = sum(length for _, length in survey.partitions)
            cluster.n_replicas = min(cluster.n_replicas, replicas_fed(n_rows, options))

        splits = options.early_stopping and held_out is None
        cuts = (0.0, *[options.validation_fraction] * splits, 1.0)
        *validation, training = self._deal(cluster, survey, encoder, seed, cuts)
        if held_out:
            validation = self._deal_validation(cluster, held_out, encoder, seed)
        for name, group in zip(("training", "validation"), (training, *validation), strict=False):
            if not any(shard.weight for shard in group):
                raise ValueError(
                    f"No {name} row has a weight above zero. Add rows, or change the weights, "
                    "validation_fraction or early_stopping."
                )
        sample = _heaviest(training)
        if held_out:
            tables = sample.data, _heaviest(validation[0]).data
            checking = cluster.submit(
                check_same_scale, *tables, network, Placement(), replica=sample.replica
            )
            checking.result()
        if previous is None:
            values = self._start(cluster, network, sample, progress)
        estimator._state = new_state(dtype, network, self._source, progress)

        setup = Setup(
            network,
            options,
            parts=self._source,
            n_sharing=cluster.replicas_per_worker,
            first_epoch=progress["n_epochs"],
            n_turns=len(training) // cluster.n_replicas,
            acceleration=Acceleration.of(training, options),
        )
        values = {name: w.astype(dtype) for name, w in without_absent(values, network).items()}
        held = validation[0] if validation else []
        return ClusterTrainer(cluster, setup, values, progress, training, held, self._scoring)

    def _design(self, survey: Survey) -> tuple[Encoder, Parameters, Progress]:
        """Fix the classes, the units and the network. A fresh fit has no weights yet."""
        estimator, previous, dtype = self._estimator, self._previous, survey.dtype
        estimator._choose_units(survey.y, survey.weights, resuming=previous is not None)
        task, n_targets, y = estimator._encode(survey.y, dtype, previous and previous["network"])
        widths = estimator.n_features_in_, *self._hidden, n_targets
        no_rows = Data(np.empty((0, widths[0]), dtype), y[:0], None)
        if previous:
            found = estimator._resume(previous, self._source, widths, no_rows, incremental=False)
            network, values, progress = found
        else:
            network, values = estimator._trace(self._source, task, widths, no_rows)[1], {}
            progress = new_progress(check_random_state(estimator.random_state), self._options)
        factors = estimator._class_factors(task, Data(None, y, survey.weights))
        layout = Layout(widths[0], y.shape[1], dtype, has_weights=False)
        return Encoder(estimator._for_tasks(), network, layout, factors), values, progress

    def _deal(
        self, cluster: Cluster, survey: Survey, encoder: Encoder, seed: int, cuts: tuple[float, ...]
    ) -> list[list[Shard]]:
        has_weights = survey.has_weights or encoder.class_factors is not None
        layout = encoder.layout._replace(has_weights=has_weights)
        batch_size = self._options.rows_per_batch
        return shards.deal(cluster, survey.partitions, encoder, layout, batch_size, seed, cuts)

    def _deal_validation(
        self, cluster: Cluster, given: Given, encoder: Encoder, seed: int
    ) -> list[list[Shard]]:
        dtype = encoder.layout.dtype
        try:
            survey = reading.survey(cluster, self._estimator, given, dtype, reset=False)
            return self._deal(cluster, survey, encoder, seed, (0.0, 1.0))
        except ValueError as error:
            raise ValueError(f"In the validation data (X_val, y_val): {error}") from error

    def _start(
        self, cluster: Cluster, network: Network, sample: Shard, progress: Progress
    ) -> Parameters:
        """Draw the starting weights beside a shard, since some parts take theirs from the data."""
        estimator, generator = self._estimator, progress["random_state"]
        widths = *network["widths"][:-1], network["n_targets"]
        model = estimator._for_tasks()._view(random_state=generator)
        parcel = cluster.share((model, self._source, network["task"], widths, self._options))
        drawing = cluster.submit(_draw, parcel, sample.data, replica=sample.replica)
        values, position = drawing.result()
        generator.set_state(position)
        return weights.with_assigned(values, self._inherited, network, np.dtype(float))


def _draw(parcel: Parcel[Any], data: Data) -> tuple[Parameters, Any]:
    estimator, source, task, widths, options = parcel.open()
    try:
        values = estimator._start(source, task, widths, data, options)[1]
    except ValueError as error:  # the client has found every part
        raise ValueError(f"On a worker: {error} {PLUGIN_ADVICE}") from None
    return values, estimator.random_state.get_state(legacy=False)
