"""The contract checks that every activation, loss, regularizer and optimizer should pass.

Each check compiles the part in float64 and float32, and compares its values with running the same
function in NumPy and its derivatives with finite differences. It then tries extreme inputs. It
returns the names of what it tested, or raises `ContractError`.
"""

from nbmlp.testing.comparison import ContractError
from nbmlp.testing.contracts import check_activation, check_loss, check_part, check_regularizer
from nbmlp.testing.optimizers import check_optimizer

__all__ = [
    "ContractError",
    "check_activation",
    "check_loss",
    "check_optimizer",
    "check_part",
    "check_regularizer",
]
