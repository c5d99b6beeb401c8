"""What a model knows of y: how to encode it for the loss, and how to decode its own outputs."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from nbmlp.builtins.losses.statistics import one_hot_rows
from nbmlp.estimators import gaps, labels, probabilities
from nbmlp.estimators.class_weights import class_totals
from nbmlp.estimators.scaling import Scaling, may_centre, measure_for, measure_present, revise
from nbmlp.network.bound import Bound
from nbmlp.network.description import Task
from nbmlp.network.parts import Loss
from nbmlp.network.weights import is_finite
from nbmlp.registry import name_of
from nbmlp.training.options import Data
from nbmlp.training.tables import as_float, as_weights

_REFIT = "Call fit with warm_start=False."
KnownLoss = Bound[Loss] | None  # a fitted model trains on without the plugin that has its loss


class Form(NamedTuple):
    """What y may hold besides a value for each target.

    Attributes
    ----------
    has_gaps : bool
        Whether a target may be missing.
    is_soft : bool
        Whether a classifier's y may hold probabilities.
    n_extra : int
        The last columns of y, which the loss takes and does not predict.
    """

    has_gaps: bool = False
    is_soft: bool = False
    n_extra: int = 0


PLAIN = Form()


class Classes(NamedTuple):
    """A classifier's targets. The loss sees class numbers, or a 0 or 1 for each of several labels.

    Attributes
    ----------
    is_sparse : bool
        Whether a multilabel y was a sparse matrix, so that predictions are too.
    """

    classes: NDArray[Any]
    task: Task
    is_sparse: bool = False
    form: Form = PLAIN

    @classmethod
    def of(cls, y: Any, declared: Any = None, form: Form = PLAIN) -> "Classes":
        """Find the classes in y, unless `partial_fit` has `declared` them."""
        if form.is_soft and (y := probabilities.as_rows(y)).ndim == 2:
            classes = probabilities.name_columns(y.shape[1], declared)
            return cls(classes, labels.task_of(classes, classes), form=form)
        is_listed = declared is not None and y.ndim == 1
        classes = labels.find_classes(column_or_1d(declared) if is_listed else _no_gaps(y, form))
        return cls(classes, labels.task_of(y, classes), sparse.issparse(y), form)

    @property
    def n_targets(self) -> int:
        return 1 if self.task == "binary" else len(self.classes)

    def attributes(self) -> dict[str, Any]:
        return {"classes_": self.classes}

    def as_edited(self, attributes: Mapping[str, Any]) -> "Classes":
        """Follow a user's changes to the `attributes`."""
        classes = attributes["classes_"]
        return self if classes is self.classes else self._replace(classes=np.asarray(classes))

    def check_same(self, y: Any) -> None:
        """Refuse a warm start on other classes."""
        if self.form.is_soft and probabilities.as_rows(y, self.classes).ndim == 2:
            return  # `encode` counts them
        found = labels.find_classes(_no_gaps(y, self.form))
        self._check_task(y)
        if set(found.tolist()) != set(self.classes.tolist()):
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. Previously got {self.classes}, `y` has {found}. Use partial_fit "
                "for some of the classes, or warm_start=False for others."
            )

    def check_declared(self, declared: Any) -> None:
        """Refuse a call of `partial_fit` that names other classes."""
        known = self.classes.tolist()
        if self.task == "multilabel" or np.asarray(declared).tolist() == known:
            return
        if set(labels.find_classes(column_or_1d(declared)).tolist()) != set(known):
            raise ValueError(
                f"`classes={declared!r}` is not the same as on last call to partial_fit, "
                f"was: {self.classes!r}"
            )

    def _check_task(self, y: Any) -> None:
        if (task := labels.task_of(y, self.classes)) != self.task:
            raise ValueError(f"The model was fitted to {self.task} targets, but y is {task}.")

    def encode(self, y: Any, dtype: Any, loss: KnownLoss = None) -> NDArray[Any]:
        """Encode a y that may lack some of the classes."""
        if self.form.is_soft:
            return self._probabilities(probabilities.as_rows(y, self.classes)).astype(
                dtype, order="C"
            )
        few = None if self.task == "multilabel" else labels.encode_few(y, self.classes, dtype)
        if few is not None:
            return few
        found = labels.find_classes(_no_gaps(y, self.form))
        self._check_task(y)
        if y.ndim == 2:
            _check_width(len(found), self.n_targets)
        elif unknown := set(found.tolist()) - set(self.classes.tolist()):
            raise ValueError(
                f"`y` has classes not in `self.classes_`: {sorted(unknown)}. The model knows "
                f"{self.classes}, from its training rows or the first call of partial_fit."
            )
        return labels.encode(y, self.classes, dtype)

    def _probabilities(self, y: NDArray[Any]) -> NDArray[np.float64]:
        """Give the probability of each class or, if there are two, of the second."""
        if self.task == "multilabel":
            raise ValueError("soft_labels=True needs one class for each row, but y was multilabel.")
        if y.ndim == 1:
            y = self._replace(form=PLAIN).encode(y, np.intp) == np.arange(len(self.classes))
        rows = probabilities.checked(y, len(self.classes))
        return rows if self.task == "multiclass" else rows[:, -1:] * (len(self.classes) == 2)

    def for_scorers(self, y: Any) -> Any:
        """Give y as scikit-learn's metrics take it: probabilities become the likeliest class."""
        if self.form.is_soft and (rows := probabilities.as_rows(y, self.classes)).ndim == 2:
            return self.classes[probabilities.checked(rows, len(self.classes)).argmax(axis=1)]
        return _refuse_gaps(y, self.form)

    def decode(self, decisions: NDArray[Any]) -> Any:
        numbers = decisions.astype(int)
        if self.task != "multilabel":
            return self.classes.take(numbers[:, 0], mode="clip")  # one class has no rival
        return sparse.csr_matrix(numbers) if self.is_sparse else numbers

    def summarize(self, data: Data) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return targets as the loss sees them, and weights, that stand for the training data."""
        if self.task != "multiclass" or self.form.is_soft:
            return _every_row(data.y, data.sample_weight, self.form)
        return one_hot_rows(self.n_targets), class_totals(data, self.n_targets)


class Quantities(NamedTuple):
    """A regressor's targets.

    Attributes
    ----------
    scaling : Scaling or None
        The units that the loss works in, unless they are those of y.
    first_rows : ndarray or None
        Until a stream's units are final, the targets and weights that `revise` needs.
    """

    n_targets: int
    scaling: Scaling | None = None
    first_rows: NDArray[Any] | None = None
    form: Form = PLAIN

    @property
    def task(self) -> Task:
        return "regression"

    @classmethod
    def of(cls, y: Any, form: Form) -> "Quantities":
        n_columns = as_columns(y, form).shape[1]
        if n_columns <= form.n_extra:
            raise ValueError(
                f"The loss takes {form.n_extra} more columns of y than it predicts, but y has "
                f"only {n_columns}. Put those after the targets, as np.column_stack does."
            )
        return cls(n_columns - form.n_extra, form=form)

    def predicted(self, y: Any) -> NDArray[Any]:
        """Check y, and give its columns that are predicted."""
        y = as_columns(y, self.form)
        _check_width(y.shape[1], self.n_targets + self.form.n_extra)
        return y[:, : self.n_targets]

    def scaled(
        self, y: Any, sample_weight: Any, loss: Bound[Loss], is_stream: bool
    ) -> "Quantities":
        """Choose units that suit a loss. A stream's first rows may be too few to fix them."""
        targets = as_float(self.predicted(y), np.float64, "y")
        measure = measure_present if self.form.has_gaps else measure_for
        scaling = measure(loss, targets, as_weights(sample_weight, targets))
        first_rows = np.empty((0, self.n_targets + 1)) if is_stream else None
        return self._replace(scaling=scaling, first_rows=first_rows).revised(y, sample_weight, loss)

    def revised(self, y: Any, sample_weight: Any, loss: KnownLoss) -> "Quantities":
        """Correct units that are not yet final, in view of further rows."""
        if self.first_rows is None or self.scaling is None or loss is None:
            return self
        y = as_float(self.predicted(y), np.float64, "y")
        if self.form.has_gaps and np.isnan(y).all(axis=0).any():
            return self
        y = gaps.filled(y) if self.form.has_gaps else y
        weights = as_weights(sample_weight, y)
        rows = np.column_stack([y, np.ones(len(y)) if weights is None else weights])
        latest = rows[rows[:, -1] > 0]
        scaling, first_rows = revise(self.scaling, self.first_rows, latest, loss)
        return self._replace(scaling=scaling, first_rows=first_rows)

    def check_units(self, scale_target: bool, loss: KnownLoss) -> None:
        """Refuse to carry on with parameters that call for other units."""
        if scale_target != (self.scaling is not None):
            raise ValueError(
                f"The model was fitted with scale_target={not scale_target}, which partial_fit "
                f"and warm_start cannot change. {_REFIT}"
            )
        if self.scaling and loss and not may_centre(loss) and self.scaling.offset.any():
            raise ValueError(
                f"scale_target has centred y, which the {loss.label} does not allow. {_REFIT}"
            )

    def attributes(self) -> dict[str, Any]:
        if self.scaling is None:
            return {}
        return {"target_offset_": self.scaling.offset, "target_scale_": self.scaling.scale}

    def as_edited(self, attributes: Mapping[str, Any]) -> "Quantities":
        if self.scaling is None:
            return self
        scaling = Scaling(attributes["target_offset_"], attributes["target_scale_"])
        return Quantities(self.n_targets, scaling, self.first_rows, self.form)

    def encode(self, y: Any, dtype: Any, loss: KnownLoss = None) -> NDArray[Any]:
        if self.form == PLAIN:
            return self._scaled(self.predicted(y), dtype, loss)
        targets, extra = self.predicted(y), as_columns(y, self.form)[:, self.n_targets :]
        if np.isnan(extra).any():
            raise ValueError("y has NaN in a column that the loss takes and does not predict.")
        encoded = self._scaled(gaps.filled(targets), dtype, loss)
        encoded = np.where(np.isnan(targets), np.nan, encoded)
        return np.hstack([encoded, as_float(extra, dtype, "y")])

    def _scaled(self, y: NDArray[Any], dtype: Any, loss: KnownLoss) -> NDArray[Any]:
        encoded = as_float(y, dtype, "y")  # also refuses what the type could not hold
        check_range(encoded, loss)  # before scaling too, so that an error quotes the user's value
        if self.scaling:
            encoded = as_float(self.scaling.apply(y), dtype, "y")
            check_range(encoded, loss)
        return encoded

    def for_scorers(self, y: Any) -> Any:
        """Give y as scikit-learn's metrics take it, without the columns that are not predicted."""
        return like_y(_refuse_gaps(self.predicted(y), self.form)) if self.form != PLAIN else y

    def decode(self, prediction: NDArray[Any]) -> NDArray[Any]:
        # Scaled targets come back in float64, or a large offset would swamp them.
        return like_y(self.scaling.undo(prediction) if self.scaling else prediction)

    def summarize(self, data: Data) -> tuple[NDArray[Any], NDArray[Any]]:
        return _every_row(data.y[:, : self.n_targets], data.sample_weight, self.form)


Targets = Classes | Quantities


def _every_row(y: NDArray[Any], weights: Any, form: Form) -> tuple[NDArray[Any], NDArray[Any]]:
    return gaps.filled(y) if form.has_gaps else y, np.ones(len(y)) if weights is None else weights


def _refuse_gaps(y: Any, form: Form) -> Any:
    if form.has_gaps and isinstance(y, np.ndarray) and y.dtype.kind == "f" and np.isnan(y).any():
        raise ValueError(
            "scikit-learn's scorers cannot leave out missing targets. Set scoring to None, 'loss' "
            "or a function."
        )
    return y


def _no_gaps(y: Any, form: Form) -> Any:
    """Put 0 for the missing labels of a multilabel y."""
    return np.nan_to_num(y) if form.has_gaps and y.ndim == 2 and not sparse.issparse(y) else y


def _check_width(n_columns: int, n_targets: int) -> None:
    if n_columns != n_targets:
        raise ValueError(
            f"y has {n_columns} columns, but the model was fitted to {n_targets}. Only a fit with "
            "warm_start=False can change its layer sizes."
        )


def as_columns(y: Any, form: Form = PLAIN) -> NDArray[Any]:
    """Check a regressor's y, and give it an axis of targets."""
    is_plain = type(y) is np.ndarray and y.dtype.kind in "iuf" and y.ndim in (1, 2) and y.size
    if not (is_plain and is_finite(y)):  # an earlier check lets through strings, and None
        read = functools.partial(check_array, ensure_2d=False, input_name="y")
        y = gaps.read_with_gaps(y) if form.has_gaps else read(y)
    return y.reshape(len(y), -1)


def like_y(values: NDArray[Any]) -> NDArray[Any]:
    """Drop the axis of targets, if there is only one."""
    return values[:, 0] if values.shape[1] == 1 else values


def check_range(y: NDArray[Any], loss: KnownLoss) -> None:
    """Refuse targets that a loss cannot take."""
    if loss is None or loss.part.valid_targets is None:
        return
    invalid = ~np.broadcast_to(np.asarray(loss.call(loss.part.valid_targets, y), bool), y.shape)
    if invalid.any():
        raise ValueError(
            f"{invalid.sum()} values of y, such as {y[invalid][0]}, are outside the range of "
            f"the {loss.label} ({name_of(loss.part.valid_targets).replace('_', ' ').strip()})."
        )
