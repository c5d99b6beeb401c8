"""From an estimator and Dask collections to a solver: survey, shuffle, and starting weights."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from nbmlp.backends.placement import Placement
from nbmlp.dask import reading, shards
from nbmlp.dask.acceleration import Acceleration, replicas_fed
from nbmlp.dask.cluster import PLUGIN_ADVICE, Cluster, Parcel, connect
from nbmlp.dask.reading import Encoder, Survey, for_tasks
from nbmlp.dask.replicas import Setup
from nbmlp.dask.rounds import Rounds
from nbmlp.dask.scoring import ClusterValidator
from nbmlp.dask.shards import Layout, Shard
from nbmlp.dask.upkeep import upkeep
from nbmlp.estimators.design import bind_design
from nbmlp.estimators.fitting import Fit
from nbmlp.estimators.inputs import blaming_validation_data
from nbmlp.estimators.mismatch import check_same_scale
from nbmlp.estimators.model import KEPT
from nbmlp.estimators.optimizing import can_be_traced, is_full_batch, rule_for
from nbmlp.estimators.preparation import draw_weights
from nbmlp.estimators.scoring import own_scoring
from nbmlp.estimators.targets import Classes, KnownLoss
from nbmlp.network.bound import n_extra_columns
from nbmlp.network.initialization import without_absent
from nbmlp.network.parameters import Weights
from nbmlp.network.weights import with_assigned
from nbmlp.sklearn_private import InvalidParameterError
from nbmlp.training.options import Data, Options, new_progress
from nbmlp.training.solvers.base import Solver
from nbmlp.training.validation import Judge

_WHOLE_TARGETS = "y must hold one label, or a value of each target, and nothing else"


def _own_score(estimator: Any) -> str:
    return "accuracy" if is_classifier(estimator) else "r2"


def _refuse_local_settings(estimator: Any, loss: KnownLoss) -> None:
    scorings = None, "loss", "brier", _own_score(estimator)
    for name, is_refused, reason in [
        ("solver", is_full_batch(estimator.solver), "it needs all rows in each step"),
        ("shuffle", not estimator.shuffle, "the rows are shuffled across the partitions"),
        ("average", estimator.average, "each round begins from the replicas' own average"),
        ("normalization", estimator.normalization == "batch", "its statistics cannot be averaged"),
        ("missing_targets", estimator.missing_targets == "ignore", _WHOLE_TARGETS),
        ("soft_labels", getattr(estimator, "soft_labels", False), _WHOLE_TARGETS),
        ("loss", loss and n_extra_columns(loss), _WHOLE_TARGETS),
        ("scoring", estimator.scoring not in scorings, f"pieces add up only for {scorings}"),
    ]:
        if is_refused:
            raise InvalidParameterError(
                f"{name}={getattr(estimator, name)!r} cannot be distributed: {reason}."
            )


def _heaviest(group: list[Shard]) -> Shard:
    """Choose a shard to stand for all. The shuffle has made each a random sample."""
    return max(group, key=lambda shard: shard.weight)


class ClusterFit(Fit):
    """A fit whose data, solver and validation are on a cluster."""

    def open(self, cleanup: contextlib.ExitStack) -> tuple[Solver, Judge | None]:
        estimator, options = self.estimator, self.options
        _refuse_local_settings(estimator, self.recipe.loss)
        scoring = "score" if estimator.scoring == _own_score(estimator) else own_scoring(estimator)
        self._cluster = cluster = Cluster(cleanup.enter_context(connect()), estimator.n_replicas)
        cleanup.callback(cluster.release)
        cleanup.enter_context(upkeep(cluster.client))
        dtype = self.recipe.training_dtype(self.previous)
        survey = reading.survey(cluster, self.reader, self.given, dtype, reset=not self.previous)
        encoder = self._prepare_from(survey)
        if estimator.n_replicas is None:
            n_rows = sum(length for _, length in survey.partitions)
            cluster.n_replicas = min(cluster.n_replicas, replicas_fed(n_rows, options))
        training, validation = self._deal_all(survey, encoder)
        network, progress = self.model.network, self.model.progress
        weights = self.model.weights if self.previous else self._draw(_heaviest(training))
        weights = {k: x.astype(survey.dtype) for k, x in without_absent(weights, network).items()}
        acceleration = Acceleration.of(training, options, float(estimator.beta_1))
        setup = Setup(
            network,
            self._accelerated(acceleration),
            parts=self.model.source,
            n_sharing=cluster.replicas_per_worker,
            first_epoch=progress["n_epochs"],
            n_turns=len(training) // cluster.n_replicas,
            acceleration=acceleration,
        )
        solver = Rounds(cluster, setup, weights, progress, training)
        judge = ClusterValidator(cluster, solver.setup, validation, scoring) if validation else None
        return solver, judge

    def _accelerated(self, acceleration: Acceleration) -> Options:
        """Give the options, with Adam's `beta_1` as the replicas need it."""
        rule = self.model.rule
        assert rule
        if acceleration.beta_1 != rule.source["beta_1"] and can_be_traced(rule.source["solver"]):
            rule = rule_for(rule.source | {"beta_1": acceleration.beta_1}, self.model.network)
        return dataclasses.replace(self.options, rule=rule)

    def _prepare_from(self, survey: Survey) -> Encoder:
        """Set the model, which has no weights yet if it is new."""
        targets = self.recipe.targets(
            self.previous and self.previous.targets, survey.y, survey.weights
        )
        n_features, n_columns, factors = self.reader.n_features_in_, targets.n_targets, None
        if isinstance(targets, Classes):
            y = targets.encode(survey.y, survey.dtype)
            n_columns = y.shape[1]
            factors = self.recipe.class_factors(targets, Data(None, y, survey.weights))
        self.prepare(targets, n_features, survey.dtype, is_sparse=False)
        if not self.previous:
            generator = check_random_state(self.estimator.random_state)
            self.model = self.model._replace(progress=new_progress(generator, self.options))
        layout = Layout(n_features, n_columns, survey.dtype, has_weights=False)
        return Encoder(for_tasks(self.reader, KEPT), targets, layout, factors)

    def _deal_all(self, survey: Survey, encoder: Encoder) -> tuple[list[Shard], list[Shard]]:
        """Make the training shards, and any validation shards."""
        options, cluster = self.options, self._cluster
        splits = options.early_stopping and self.held_out is None
        cuts = (0.0, *[options.validation_fraction] * splits, 1.0)
        *others, training = self._deal(survey, encoder, cuts)
        if self.held_out:
            with blaming_validation_data():
                later = reading.survey(
                    cluster, self.reader, self.held_out, survey.dtype, reset=False
                )
                others = self._deal(later, encoder, (0.0, 1.0))
        for name, group in zip(("training", "validation"), (training, *others), strict=False):
            if not any(shard.weight for shard in group):
                raise ValueError(
                    f"No {name} row has a weight above zero. Add rows, or change the weights, "
                    "validation_fraction or early_stopping."
                )
        if self.held_out:
            sample = _heaviest(training)
            tables = sample.data, _heaviest(others[0]).data
            cluster.submit(check_same_scale, *tables, Placement(), replica=sample.replica).result()
        return training, others[0] if others else []

    def _deal(self, survey: Survey, encoder: Encoder, cuts: tuple[float, ...]) -> list[list[Shard]]:
        has_weights = survey.has_weights or encoder.class_factors is not None
        layout = encoder.layout._replace(has_weights=has_weights)
        batch_size, seed = self.options.rows_per_batch, self.model.progress["seed"]
        return shards.deal(
            self._cluster, survey.partitions, encoder, layout, batch_size, seed, cuts
        )

    def _draw(self, sample: Shard) -> Weights:
        """Draw the starting weights beside a shard, since some parts take theirs from the data."""
        parcel = self._cluster.share((self.model, self.options))
        drawing = self._cluster.submit(_draw, parcel, sample.data, replica=sample.replica)
        weights, position = drawing.result()
        self.model.progress["random_state"].set_state(position)
        return with_assigned(self.model.network, weights, self.inherited, np.dtype(float))


def _draw(parcel: Parcel[Any], data: Data) -> tuple[Weights, Any]:
    model, options = parcel.open()
    generator, network = model.progress["random_state"], model.network
    task = "regression" if network.task == "regression" else "classification"
    try:
        design = bind_design(model.source, task, len(network.widths) - 2)
        weights = draw_weights(model, design, data, options, generator)
    except ValueError as error:  # the client has found every part
        raise ValueError(f"On a worker: {error} {PLUGIN_ADVICE}") from None
    return weights, generator.get_state(legacy=False)
