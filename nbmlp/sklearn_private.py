"""Every import from scikit-learn's private modules, so that an upgrade has one place to look."""

from sklearn.utils._param_validation import Interval, InvalidParameterError, Options, StrOptions
from sklearn.utils.extmath import _approximate_mode as approximate_mode
from sklearn.utils.optimize import _check_optimize_result as check_optimize_result
from sklearn.utils.validation import _check_sample_weight as check_sample_weight

__all__ = [
    "Interval",
    "InvalidParameterError",
    "Options",
    "StrOptions",
    "approximate_mode",
    "check_optimize_result",
    "check_sample_weight",
]
