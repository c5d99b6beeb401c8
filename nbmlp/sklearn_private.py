"""All use of scikit-learn's private or experimental parts: one place for an upgrade to look."""

from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import (
    Interval,
    InvalidParameterError,
    Options,
    RealNotInt,
    StrOptions,
)
from sklearn.utils.extmath import _approximate_mode as approximate_mode
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.optimize import _check_optimize_result as check_optimize_result
from sklearn.utils.validation import _check_sample_weight as check_sample_weight
from sklearn.utils.validation import _check_y as check_y
from sklearn.utils.validation import _num_samples as count_samples

VERSION = tuple(int(number) for number in sklearn.__version__.split(".")[:2])

__all__ = [
    "CallbackSupportMixin",
    "CallbackTasks",
    "Interval",
    "InvalidParameterError",
    "Options",
    "RealNotInt",
    "StrOptions",
    "approximate_mode",
    "check_optimize_result",
    "check_sample_weight",
    "check_y",
    "count_samples",
    "safe_indexing",
    "split_gains",
    "with_callbacks",
]


def split_gains(trees: Any) -> NDArray[np.float64]:
    """Sum the gains of a fitted `HistGradientBoosting` model's splits, for each feature."""
    nodes = np.concatenate([tree.nodes for step in trees._predictors for tree in step])
    splits = nodes[nodes["is_leaf"] == 0]
    return np.bincount(splits["feature_idx"], splits["gain"], trees.n_features_in_).astype(float)


class CallbackTasks:
    """Tells an estimator's callbacks when its fit, and each task in that, begins and ends."""

    def __init__(self, estimator: Any, n_tasks: int, X: Any, y: Any, **metadata: Any) -> None:
        self._arguments = {"estimator": estimator, "X": X, "y": y}
        self._at_begin, self._at_end = _route_to_hooks(estimator, metadata)
        self._open = [estimator._init_callback_context(max_subtasks=n_tasks)]
        self._open[0].call_on_fit_task_begin(**self._arguments, metadata=self._at_begin)

    @staticmethod
    def are_wanted(estimator: Any) -> bool:
        return bool(vars(estimator).get("_skl_callbacks"))

    def begin(self, name: str) -> None:
        self._open.append(self._open[-1].subcontext(task_name=name))
        self._open[-1].call_on_fit_task_begin(**self._arguments, metadata=self._at_begin)

    def end(self, fitted_attributes: Callable[[], dict[str, Any]]) -> bool:
        """End the innermost task, and tell whether a callback asks to stop."""
        hook = self._open.pop().call_on_fit_task_end
        arguments = self._arguments | {"metadata": self._at_end}
        return bool(hook(**arguments, reconstruction_attributes=fitted_attributes))


def _route_to_hooks(estimator: Any, metadata: dict[str, Any]) -> tuple[Any, Any]:
    """Choose the metadata of `fit` that callbacks get when a task begins, and when it ends."""
    given = {name: value for name, value in metadata.items() if value is not None}
    if VERSION >= (1, 10) and sklearn.get_config()["enable_metadata_routing"]:
        routed = process_routing(estimator, "fit", **given)["callback"]
        return routed["on_fit_task_begin"], routed["on_fit_task_end"]
    weights = {name: value for name, value in given.items() if name == "sample_weight"}
    return weights, weights
