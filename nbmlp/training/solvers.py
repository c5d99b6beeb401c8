"""The solvers, by name."""

from nbmlp.training.hessian_free import HessianFreeTrainer
from nbmlp.training.lbfgs import LBFGSTrainer
from nbmlp.training.local import LocalTrainer
from nbmlp.training.optimizers import OPTIMIZERS
from nbmlp.training.stochastic import StochasticTrainer

STOCHASTIC_SOLVERS = tuple(OPTIMIZERS)
FULL_BATCH_TRAINERS: dict[str, type[LocalTrainer]] = {
    "lbfgs": LBFGSTrainer,
    "hessian_free": HessianFreeTrainer,
}
TRAINERS = dict.fromkeys(STOCHASTIC_SOLVERS, StochasticTrainer) | FULL_BATCH_TRAINERS
