"""`partial_fit`, which keeps its parameters read and its solver open from one call to the next."""

from typing import Any

import numpy as np

from nbmlp.estimators import inputs
from nbmlp.estimators.class_weights import weigh
from nbmlp.estimators.fitting import Fit
from nbmlp.estimators.history import History
from nbmlp.estimators.inputs import Given
from nbmlp.estimators.model import KEPT, Model
from nbmlp.estimators.preparation import Recipe
from nbmlp.network.weights import grouped, listed_weights
from nbmlp.training.monitor import Monitor
from nbmlp.training.options import Data
from nbmlp.training.solvers import direct
from nbmlp.training.solvers.stochastic import Stochastic
from nbmlp.training.tables import as_weights


class Session:
    """What the last call left open. Its solver takes the next call too, if that is alike."""

    def __init__(self, recipe: Recipe, solver: Stochastic) -> None:
        self.recipe = recipe
        self.solver = solver
        self._epochs: direct.DirectEpochs | None = None

    def lend(self) -> Stochastic:
        """Give the solver to a `Fit`, which starts it on other rows even if it then fails."""
        self._epochs = None
        return self.solver

    def take_directly(self, estimator: Any, model: Model, given: Given, classes: Any) -> bool:
        """Train on as many dense rows as last time, and tell whether that worked.

        If not, nothing has changed, and a `Fit` can take the call or word its error.
        """
        recipe, solver, attributes = self.recipe, self.solver, estimator.__dict__
        X, y = inputs.plain(estimator, given[0]), inputs.plain_targets(given[1])
        if not (
            solver.is_small
            and type(X) is np.ndarray
            and y is not None
            and solver.n_rows == len(X) == len(y)
        ):
            return False
        targets = recipe.targets(model.targets.as_edited(attributes), y, given[2], classes)
        y = targets.encode(y, model.dtype, recipe.loss)
        data = Data(X, y, as_weights(given[2], y))
        data = weigh(data, recipe.class_factors(targets, data))
        self._epochs = self._epochs or direct.DirectEpochs(solver, *y.shape)
        history, network = History(attributes), model.network
        result = self._epochs.advance(data, listed_weights(network, attributes), model.progress)
        if result is None:
            return False
        monitor = Monitor(solver, None)
        monitor.end_epoch(result[0])
        changes = grouped(network, result[1]) | targets.attributes() | history.after(monitor, True)
        changes[KEPT] = model._replace(targets=targets, progress=solver.progress)
        attributes.update(changes)
        return True


def partial_fit(estimator: Any, given: Given, classes: Any = None) -> None:
    model = estimator.__dict__.get(KEPT)
    session = model and model.session
    if not (session and session.recipe.is_current(estimator)):
        recipe = Recipe(estimator, is_incremental=True)
    elif session.take_directly(estimator, model, given, classes):
        return
    else:
        recipe = session.recipe
    solver = Fit(estimator, recipe, given, None, classes).run(earlier=session and session.lend())
    # A GPU's workspace cannot reopen, but parks its memory.
    if isinstance(solver, Stochastic) and recipe.options.placement.gpu is None:
        vars(estimator)[KEPT] = vars(estimator)[KEPT]._replace(session=Session(recipe, solver))
