"""From an estimator's parameters and some data to a model to train. Nothing here changes either."""

import functools
import operator
from collections.abc import Mapping
from threading import Event
from typing import Any, cast

import numpy as np
from scipy.sparse import issparse
from sklearn.base import ClassifierMixin

from nbmlp.estimators import class_weights, gaps, optimizing, parameters
from nbmlp.estimators.design import (
    bind_activations,
    can_change_unseen,
    read_source,
    snapshot,
)
from nbmlp.estimators.model import Model
from nbmlp.estimators.targets import Classes, Form, KnownLoss, Quantities, Targets
from nbmlp.estimators.tracing import trace
from nbmlp.network.bound import n_extra_columns
from nbmlp.network.description import Network
from nbmlp.network.layers import Design
from nbmlp.network.parameters import INTERCEPT, Weights
from nbmlp.network.parts import Loss, same
from nbmlp.network.rules import Rule
from nbmlp.network.weights import carry_over
from nbmlp.registry import bind, is_available, name_of
from nbmlp.training.blas import single_threaded_blas
from nbmlp.training.options import Data, Options, Progress, without_moments
from nbmlp.training.predictor import Predictor
from nbmlp.training.starting import initial_weights

_FEATURES = "n_features_in_", "feature_names_in_"
_DEFAULT_LINKS = {"multiclass": "softmax", "regression": "identity"}


def _can_change(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_can_change, value))
    return isinstance(value, Mapping | list | np.ndarray)


def _is_trained_alike(old: Network, new: Network) -> bool:
    return old is new or (old.formulas.trained, old.sizes) == (new.formulas.trained, new.sizes)


class Recipe:
    """An estimator's parameters, checked and read once.

    Attributes
    ----------
    given : dict
        The parameters, with their containers copied.
    """

    def __init__(self, estimator: Any, is_incremental: bool, stop: Event | None = None) -> None:
        estimator._validate_params()
        self.options = parameters.training_options(estimator, is_incremental, stop)
        self.hidden = parameters.hidden_widths(estimator.hidden_layer_sizes)
        self.dtype = parameters.explicit_dtype(estimator.dtype)
        self.is_classifier = isinstance(estimator, ClassifierMixin)
        # A subclass's constructor may hide some parameters from `get_params`.
        names = [name for name in estimator._parameter_constraints if name in vars(estimator)]
        self._read = operator.itemgetter(*names)
        self._values = self._read(vars(estimator))
        self.given = dict(zip(names, snapshot(self._values), strict=True))
        self._containers = [name for name in names if _can_change(self.given[name])]
        source = read_source(estimator, is_sparse=False)
        self.sources = {False: source, True: source | {"is_sparse": True}}

    @functools.cached_property
    def loss(self) -> KnownLoss:
        """A regressor's loss, which its targets must suit."""
        is_known = not self.is_classifier and is_available(Loss, self.given["loss"])
        return bind(Loss, self.given["loss"]) if is_known else None

    @functools.cached_property
    def has_own_parts(self) -> bool:
        return can_change_unseen(self.sources[False])

    @functools.cached_property
    def has_own_solver(self) -> bool:
        return optimizing.is_own(self.given["solver"])

    def rule(self, network: Network, previous: Model | None) -> Rule | None:
        """Give the optimizer's step. A model that has it already needs no plugin."""
        if optimizing.is_full_batch(self.given["solver"]):
            return None
        source = optimizing.rule_source(self.given)
        kept = previous.rule if previous and _is_trained_alike(previous.network, network) else None
        if kept is None or not same(source, kept.source):
            return optimizing.rule_for(source, network)
        if self.has_own_solver and optimizing.can_be_traced(source["solver"]):
            traced = optimizing.rule_for(source, network)
            return kept if traced.is_same_as(kept) else traced
        return kept

    def is_current(self, estimator: Any) -> bool:
        """Tell whether reading an estimator's parameters again would give the same."""
        now = estimator.__dict__
        if self.has_own_parts or self.has_own_solver:
            return False
        if not all(map(operator.is_, self._read(now), self._values)):
            return False
        return not self._containers or all(same(now[k], self.given[k]) for k in self._containers)

    def training_dtype(self, previous: Model | None) -> Any:
        """Choose the type to train in, or None to follow X."""
        if self.dtype is not None:
            return self.dtype
        if previous:
            return previous.dtype
        return None if self.options.placement.gpu is None else np.dtype(np.float32)

    def targets(self, known: Targets | None, y: Any, weights: Any, classes: Any = None) -> Targets:
        """Learn the classes or the units from y, or check it against those that are `known`."""
        is_stream, form = self.options.is_incremental, self._form(known)
        known = known if known is None or known.form == form else known._replace(form=form)
        if form.has_gaps and y.dtype.kind == "f" and not (known and is_stream) and not issparse(y):
            gaps.check_every_column(y, sample_weight=weights)
        if isinstance(known, Quantities):
            known.check_units(bool(self.given["scale_target"]), self.loss)
            return known.revised(y, weights, self.loss)
        if isinstance(known, Classes):
            if not is_stream:
                known.check_same(y)
            elif classes is not None:
                known.check_declared(classes)
            return known
        if self.is_classifier:
            if is_stream and classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            return Classes.of(y, classes, form)
        targets = Quantities.of(y, form)
        if self.given["scale_target"]:
            return targets.scaled(y, weights, bind(Loss, self.given["loss"]), is_stream)
        return targets

    def _form(self, known: Targets | None) -> Form:
        """Say what y may hold. If the loss is not installed, it takes the columns that it did."""
        n_extra = self._n_extra if self.loss or not known else known.form.n_extra
        has_gaps = self.given.get("missing_targets") == "ignore"
        return Form(has_gaps, bool(self.given.get("soft_labels")), n_extra)

    @functools.cached_property
    def _n_extra(self) -> int:
        return n_extra_columns(self.loss) if self.loss else 0

    def class_factors(self, targets: Targets, data: Data) -> Any:
        """Give the factor for the weights of each class's rows, or None."""
        if (class_weight := self.given.get("class_weight")) is None:
            return None
        if not isinstance(targets, Classes) or targets.task == "multilabel":
            raise ValueError(class_weights.NEEDS_ONE_CLASS)
        return class_weights.weight_of_each_class(class_weight, targets.classes, data)


def prepare(
    recipe: Recipe,
    previous: Model | None,
    targets: Targets,
    n_features: int,
    dtype: Any,
    is_sparse: bool,
) -> tuple[Model, Design | None]:
    """Make the model to train, and give its design if it was traced.

    One that carries on from a `previous` model has its weights. A new one has no weights or
    progress yet.
    """
    source, widths = recipe.sources[is_sparse], (n_features, *recipe.hidden, targets.n_targets)
    design: Design | None = None
    if previous is None:
        design, network = trace(source, targets.task, widths)
        nowhere = cast(Progress, {})
        rule = recipe.rule(network, None)
        return Model(network, source, dtype, targets, Predictor(network), {}, nowhere, rule), design
    network, predictor = previous.network, previous.predictor
    weights, progress = previous.weights, previous.progress
    if widths != (fitted := (*network.widths[:-1], network.n_targets)):
        raise ValueError(
            f"The model was fitted with layer sizes {fitted}, but hidden_layer_sizes and y now "
            f"call for {widths}. To change them, call fit with warm_start=False."
        )
    if recipe.has_own_parts or not (source is previous.source or same(source, previous.source)):
        design, traced = trace(source, targets.task, widths)
        if not traced.is_same_as(network):
            network, predictor, weights = traced, Predictor(traced), carry_over(traced, weights)
    if not recipe.options.is_incremental:
        progress = progress.copy()
        progress.update({"best_loss": np.inf, "n_bad_epochs": 0, "n_rate_cuts": 0})
    rule = recipe.rule(network, previous)
    if not optimizing.shares_state(previous.rule, rule):
        progress = without_moments(progress)
    return Model(network, source, dtype, targets, predictor, weights, progress, rule), design


def described(model: Model, design: Design | None, reader: Any) -> Mapping[str, Any]:
    """Give the attributes that describe a newly traced network, and the features that it reads."""
    if design is None:
        return {}
    link, network = design.loss.part.link, model.network
    return {name: vars(reader)[name] for name in _FEATURES if name in vars(reader)} | {
        "out_activation_": name_of(link) if link else _DEFAULT_LINKS.get(network.task, "logistic"),
        "n_layers_": len(network.widths),
        "n_outputs_": network.n_targets,
    }


def draw_weights(
    model: Model, design: Design, data: Data, options: Options, generator: np.random.RandomState
) -> Weights:
    """Draw a new model's starting weights. Some parts take theirs from the data."""
    network, loss = model.network, design.loss
    activations = design.activations or bind_activations(model.source, 0)
    weights = initial_weights(network, activations, data, options, generator)
    if loss.part.initial_bias:
        summary, is_multiclass = model.targets.summarize(data), network.task == "multiclass"
        with single_threaded_blas():
            bias = loss.call(loss.part.initial_bias, *summary, multiclass=is_multiclass)
        last = network.groups[INTERCEPT][-1]
        weights[last.name] = np.full(network.shape_of(last), bias, float)
    return weights
