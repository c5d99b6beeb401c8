"""The solvers. Each takes epochs, and leaves judging them to a monitor."""

from nbmlp.training.solvers.full_batch import FullBatch
from nbmlp.training.solvers.hessian_free import HessianFree
from nbmlp.training.solvers.lbfgs import LBFGS

FULL_BATCH_SOLVERS: dict[str, type[FullBatch]] = {"lbfgs": LBFGS, "hessian_free": HessianFree}
