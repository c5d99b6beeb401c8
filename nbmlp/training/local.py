"""Opening a solver and its judge on data that are in this process."""

import contextlib
import copy

import numpy as np

from nbmlp.backends.interface import Workspace
from nbmlp.network.parameters import Weights
from nbmlp.training.options import Progress
from nbmlp.training.selection import Rows
from nbmlp.training.solvers import FULL_BATCH_SOLVERS
from nbmlp.training.solvers.base import Problem, Solver
from nbmlp.training.solvers.stochastic import Stochastic
from nbmlp.training.validation import Judge, Validation, Validator, separate_validator, split


@np.errstate(over="ignore", invalid="ignore")  # a setting beyond the type ends as a divergence
def open_solver(
    problem: Problem,
    weights: Weights,
    progress: Progress,
    validation: Validation,
    cleanup: contextlib.ExitStack,
    earlier: Solver | None = None,
) -> tuple[Solver, Judge | None]:
    """Load all that a fit needs, unless the solver of an `earlier` call can resume."""
    network, options, data = problem[:3]

    def open_workspace() -> Workspace:
        workspace = options.placement.open(data.X.dtype, options.sizes_for(network))
        cleanup.callback(workspace.close)
        return workspace

    judge: Judge | None = None
    if isinstance(earlier, Stochastic) and earlier.can_resume(problem, progress):
        solver = earlier
    else:
        workspace = open_workspace()
        if held_out := validation.data:
            judge = separate_validator(open_workspace(), network, held_out, validation.scoring)
        elif options.early_stopping:
            progress = progress.copy()
            training, rows = _split(problem, progress)
            problem = problem._replace(rows=training)
            judge = Validator(workspace, network, data, rows, validation.scoring)
        problem = problem._replace(is_scored=judge is not None)
        if options.solver in FULL_BATCH_SOLVERS:
            return FULL_BATCH_SOLVERS[options.solver](workspace, problem, weights, progress), judge
        solver = Stochastic(workspace, problem, progress)
    solver.start(problem, weights, progress)
    cleanup.callback(solver.close)
    return solver, judge


def _split(problem: Problem, progress: Progress) -> tuple[Rows, Rows]:
    random_state = progress["random_state"]
    if progress["split"] is None:
        progress["split"] = random_state.get_state(legacy=False)
    else:  # replay the first draw, so that no row that was trained on is held out
        random_state = copy.deepcopy(random_state)
        random_state.set_state(progress["split"])
    fraction = problem.options.validation_fraction
    return split(problem.data, problem.network.task, fraction, random_state)
