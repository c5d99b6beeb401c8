"""All use of scikit-learn's private or experimental parts: one place for an upgrade to look."""

from collections.abc import Callable
from typing import Any, Self

from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import Interval, InvalidParameterError, Options, StrOptions
from sklearn.utils.extmath import _approximate_mode as approximate_mode
from sklearn.utils.optimize import _check_optimize_result as check_optimize_result
from sklearn.utils.validation import _check_sample_weight as check_sample_weight

__all__ = [
    "CallbackSupportMixin",
    "CallbackTasks",
    "Interval",
    "InvalidParameterError",
    "Options",
    "StrOptions",
    "approximate_mode",
    "check_optimize_result",
    "check_sample_weight",
    "safe_indexing",
    "with_callbacks",
]


class CallbackTasks:
    """Tells an estimator's callbacks when its fit, and each task in that, begins and ends."""

    def __init__(self, context: Any, arguments: dict[str, Any]) -> None:
        self._open, self._arguments = [context], arguments
        context.call_on_fit_task_begin(**arguments)

    @classmethod
    def of(cls, estimator: Any, n_tasks: int, X: Any, y: Any, sample_weight: Any) -> Self | None:
        """Begin the fit, unless the estimator has no callbacks."""
        if not vars(estimator).get("_skl_callbacks"):
            return None
        metadata = {} if sample_weight is None else {"sample_weight": sample_weight}
        arguments = {"estimator": estimator, "X": X, "y": y, "metadata": metadata}
        return cls(estimator._init_callback_context(max_subtasks=n_tasks), arguments)

    def begin(self, name: str) -> None:
        self._open.append(self._open[-1].subcontext(task_name=name))
        self._open[-1].call_on_fit_task_begin(**self._arguments)

    def end(self, fitted_attributes: Callable[[], dict[str, Any]]) -> bool:
        """End the innermost task, and tell whether a callback asks to stop."""
        hook = self._open.pop().call_on_fit_task_end
        return bool(hook(**self._arguments, reconstruction_attributes=fitted_attributes))
