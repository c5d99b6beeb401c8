"""One call of `fit`, or of `partial_fit`. The estimator stays as it is until there is a result."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from nbmlp.estimators import inputs
from nbmlp.estimators.class_weights import weigh
from nbmlp.estimators.history import History
from nbmlp.estimators.inputs import Given
from nbmlp.estimators.mismatch import check_same_scale
from nbmlp.estimators.model import (
    KEPT,
    Model,
    attributes_of,
    copy_with,
    kept_model,
    read_model,
    unfitted_attributes,
    unfitted_copy,
)
from nbmlp.estimators.preparation import Recipe, described, draw_weights, prepare
from nbmlp.estimators.scoring import is_scorer_name, read_scoring
from nbmlp.estimators.sharing import RowsOf
from nbmlp.estimators.watching import announcing_compilation, watchers_of
from nbmlp.network.initialization import without_absent
from nbmlp.network.parameters import Weights
from nbmlp.network.weights import with_assigned
from nbmlp.sklearn_private import with_callbacks
from nbmlp.training.local import open_solver
from nbmlp.training.monitor import Monitor, Watcher
from nbmlp.training.options import Data, new_progress
from nbmlp.training.run import train
from nbmlp.training.selection import is_sparse
from nbmlp.training.solvers.base import DivergenceError, Problem, Solver
from nbmlp.training.tables import as_weights
from nbmlp.training.validation import Judge, Validation

_NO_VALIDATION = Validation()


class Fit:
    """A fit in this process. A subclass may train elsewhere, by giving `open` another solver.

    Attributes
    ----------
    inherited : dict
        The estimator's attributes, if this fit carries on from them.
    previous : Model or None
        The model among those.
    reader : estimator
        What X is checked against: the estimator, or for a new model a copy that records X.
    """

    model: Model

    def __init__(
        self,
        estimator: Any,
        recipe: Recipe,
        given: Given,
        held_out: Given | None,
        classes: Any = None,
    ) -> None:
        self.estimator, self.recipe, self.options = estimator, recipe, recipe.options
        self.given, self.held_out, self._classes = given, held_out, classes
        self.inherited = (
            vars(estimator) if self.options.is_incremental or estimator.warm_start else {}
        )
        self.previous, self._history = None, History(self.inherited)
        if KEPT in self.inherited:
            self.previous = read_model(estimator, recipe.dtype, self.options.is_incremental)
        elif "coefs_" in vars(estimator) and not self.inherited:
            _refuse_freezing_new_weights(estimator, recipe)
        self.reader = estimator if self.previous else unfitted_copy(estimator)

    def run(self, watchers: Sequence[Watcher] = (), earlier: Solver | None = None) -> Solver:
        """Train, and give the estimator the result, even if Ctrl-C ends the training.

        The solver is returned, and may resume as the `earlier` one of another call.
        """
        self._earlier = earlier
        monitor, rewind = None, self._bookmark()
        try:
            with contextlib.ExitStack() as cleanup:
                if self.options.verbose or self.estimator.progress:
                    cleanup.enter_context(announcing_compilation())
                solver, judge = self.open(cleanup)
                monitor = Monitor(solver, judge, watchers)
                train(solver, monitor, is_resuming="coefs_" in self.inherited)
        except DivergenceError:
            # To save a pass over the weights, `partial_fit` looks for NaN in them only now.
            if self.previous:
                read_model(self.estimator, self.recipe.dtype)
            raise
        finally:
            try:
                self._finish(monitor, rewind)
            except KeyboardInterrupt:  # a second Ctrl-C must not lose the work
                self._finish(monitor, rewind)
                raise
        return solver

    def _bookmark(self) -> Callable[[], None]:
        """Return a function that puts the kept model's generator back where it is now.

        Even a fit from scratch draws from that generator, unless `random_state` is a seed.
        """
        if KEPT not in vars(self.estimator):
            return lambda: None
        generator = kept_model(self.estimator).progress["random_state"]
        position = generator.get_state(legacy=False)
        return lambda: generator.set_state(position)

    def _finish(self, monitor: Monitor | None, rewind: Callable[[], None]) -> None:
        if monitor is None or monitor.result is None:
            rewind()
            return
        weights, progress = monitor.result
        model = self.model._replace(weights=weights, progress=progress)
        record = self._history.after(monitor, True)
        self.estimator.__dict__ = self._attributes(model) | record

    def snapshot(self, monitor: Monitor) -> Any:
        """Between epochs, make a fitted copy of the estimator that shares nothing with the fit."""
        weights, progress = monitor.checkpoint()
        model = self.model._replace(weights=weights, progress=progress)
        attributes = self._attributes(model) | self._history.after(monitor, False)
        attributes |= {k: x.copy() for k, x in attributes.items() if isinstance(x, np.ndarray)}
        if self.estimator.random_state is monitor.progress["random_state"]:
            attributes["random_state"] = progress["random_state"]
        return copy_with(self.reader, **attributes)

    def _attributes(self, model: Model) -> dict[str, Any]:
        """Give all that the estimator would hold if it had a model, but for the history."""
        own = vars(self.estimator) if self.previous else unfitted_attributes(self.estimator)
        return {**own, **self._described, **attributes_of(model)}

    def _copy_with(self, weights: Weights) -> Any:
        return copy_with(self.reader, **self._attributes(self.model._replace(weights=weights)))

    def prepare(self, targets: Any, n_features: int, dtype: Any, is_sparse: bool) -> Any:
        """Set the `model` and its rule in the `options`, and give its design if it was traced."""
        self.model, design = prepare(
            self.recipe, self.previous, targets, n_features, dtype, is_sparse
        )
        self.options = dataclasses.replace(self.options, rule=self.model.rule)
        self._described = described(self.model, design, self.reader)
        return design

    def open(self, cleanup: contextlib.ExitStack) -> tuple[Solver, Judge | None]:
        """Check the data, set the `model`, and load a solver for it."""
        recipe, options, previous = self.recipe, self.options, self.previous
        dtype = recipe.training_dtype(previous)
        X, y, weights = inputs.for_training(
            self.reader, self.given, dtype, options.placement, not previous
        )
        targets = recipe.targets(previous and previous.targets, y, weights, self._classes)
        encoded = targets.encode(y, X.dtype, recipe.loss)
        unweighed = Data(X, encoded, as_weights(weights, encoded))
        factors = recipe.class_factors(targets, unweighed)
        data = weigh(unweighed, factors)
        design = self.prepare(targets, X.shape[1], X.dtype, is_sparse(X))
        network, options = self.model.network, self.options
        if previous is None:
            generator = check_random_state(self.estimator.random_state)
            drawn = draw_weights(self.model, design, data, options, generator)
            drawn = with_assigned(network, drawn, self.inherited, X.dtype)
            self.model = self.model._replace(
                weights=drawn, progress=new_progress(generator, options)
            )
        validation = _NO_VALIDATION
        if not options.is_incremental:
            validation = self._validation(
                data, (self.given[0], y, unweighed.sample_weight), factors
            )
        model, self.model = self.model, self.model._replace(weights={})  # the workspace takes them
        problem, start = Problem(network, options, data), without_absent(model.weights, network)
        return open_solver(problem, start, model.progress, validation, cleanup, self._earlier)

    def _validation(self, data: Data, scored: Given, factors: Any) -> Validation:
        """Say how to score epochs: on any validation data, or else on some of the rows `scored`."""
        separate, placement = None, self.options.placement
        if self.held_out:
            with inputs.blaming_validation_data():
                X, y, weights = inputs.for_training(
                    self.reader, self.held_out, data.X.dtype, placement
                )
                encoded = self.model.targets.encode(y, X.dtype, self.recipe.loss)
                separate = Data(X, encoded, as_weights(weights, encoded))
            check_same_scale(data, separate, placement)
            scored = self.held_out[0], y, separate.sample_weight
            separate = weigh(separate, factors)
        if is_scorer_name(self.estimator.scoring):
            scored = scored[0], self.model.targets.for_scorers(scored[1]), scored[2]
        return Validation(read_scoring(self.estimator, self._copy_with, *scored), separate)


def _refuse_freezing_new_weights(estimator: Any, recipe: Recipe) -> None:
    """Catch a forgotten `warm_start`. A fit that had those layers frozen may be repeated."""
    frozen, kept = recipe.sources[False].get("frozen_layers"), vars(estimator).get(KEPT)
    if frozen and not (kept and kept.source.get("frozen_layers") == frozen):
        raise ValueError(
            f"With warm_start=False, fit would draw new weights for frozen_layers={frozen}, and "
            "never train them. Set warm_start=True to keep the present ones, or fit a clone."
        )


@with_callbacks
def fit(
    estimator: Any, given: Given, held_out: Given, callback: Any, kind: type[Fit] = Fit
) -> None:
    """Do what an estimator's `fit` does. Any of `held_out` may be None."""
    has_X, has_y, has_weights = (table is not None for table in held_out)
    if has_X != has_y or (has_weights and not has_X):
        raise ValueError("Validation data need both X_val and y_val.")
    stop = given[0].source.stop if isinstance(given[0], RowsOf) else None
    call = kind(estimator, Recipe(estimator, False, stop), given, held_out if has_X else None)
    with watchers_of(estimator, call.snapshot, callback, given, call.held_out) as watchers:
        call.run(watchers)
