"""The classifier."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.metaestimators import available_if

from nbmlp.builtins.losses.statistics import one_hot_rows
from nbmlp.estimators import class_weights, labels, parameters, shortcuts
from nbmlp.estimators.base import BaseMLP, has_stochastic_solver
from nbmlp.estimators.docstrings import with_shared_docs
from nbmlp.network.description import Network, Task
from nbmlp.sklearn_private import StrOptions
from nbmlp.training.options import Data


@with_shared_docs
class MLPClassifier(ClassifierMixin, BaseMLP):
    """A multi-layer perceptron for binary, multiclass and multilabel targets.

    With the same arguments and seed, it gives the model of scikit-learn's class of this name.

    Parameters
    ----------
    loss : str, callable or Loss, default="log_loss"
        What to minimise: "log_loss", "label_smoothing", "focal", "brier", a plugin's name, or a
        function ``f(y, z)`` of the logits.
    class_weight : dict or "balanced", default=None
        Maps labels to factors for their rows' weights. "balanced" gives each class the same total.
    {shared}
    classes_ : ndarray of shape (n_classes,)
        The sorted labels, or the column numbers of a multilabel y.

    Examples
    --------
    >>> from nbmlp import MLPClassifier
    >>> model = MLPClassifier((8,), solver="lbfgs", random_state=0)
    >>> model.fit([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]).predict([[0, 1], [1, 1]])
    array([1, 0])
    """

    _estimator_task = "classification"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **parameters.CONSTRAINTS,
        "class_weight": [Mapping, StrOptions({"balanced"}), None],
    }
    class_weight: Any

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: Any = "relu",
        *,
        solver: str = "adam",
        alpha: float = 0.0001,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 0.001,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: Any = None,
        tol: float = 1e-4,
        verbose: int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        loss: Any = "log_loss",
        weight_init: Any = None,
        bias_init: float | None = None,
        normalization: str | None = None,
        skip_connections: bool = False,
        connectivity: Any = None,
        input_scale_rate: float = 0.0,
        replacement: bool = False,
        average: float = False,
        warmup_steps: int = 0,
        max_grad_norm: float | None = None,
        dropout: Any = 0.0,
        regularizers: Mapping[Any, Any] | None = None,
        class_weight: Any = None,
        scoring: Any = None,
        max_time: float | None = None,
        progress: bool = False,
        dtype: Any = "auto",
        n_jobs: int | None = None,
        device: str = "cpu",
        precision: str = "full",
    ) -> None:
        self._store(locals())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @available_if(has_stochastic_solver)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one epoch on these rows. Only with the solvers "adam" and "sgd".

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            The labels, which need not include every class.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of at least zero for each sample.
        classes : array-like of shape (n_classes,), default=None
            Every class that any call will see. The first call needs it.

        Returns
        -------
        self
        """
        if shortcuts.partial_fit(self, X, y, sample_weight, classes):
            return self
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' cannot be used with partial_fit, which sees only some of "
                "the rows. Give a dict, such as one from sklearn.utils.compute_class_weight."
            )
        self._fit(X, y, sample_weight, incremental=True, classes=classes, subset=True)
        shortcuts.note_partial_fit(self, X, y, sample_weight)
        return self

    def _quick_encoder(self, y: NDArray[Any]) -> Callable[..., None] | None:
        known, kind = self.classes_.tolist(), y.dtype.kind
        numbers = {label: float(number) for number, label in enumerate(known)}

        def encode(attributes: dict[str, Any], y: Any, classes: Any, out: NDArray[Any]) -> None:
            is_same = classes is None or np.asarray(classes).tolist() == known
            if not is_same or y.dtype.kind != kind or attributes["classes_"].tolist() != known:
                raise LookupError
            out[:, 0] = list(map(numbers.__getitem__, y.tolist()))

        return encode if y.ndim == 1 else None

    def _encode(
        self,
        y: Any,
        dtype: Any,
        previous: Network | None,
        classes: Any = None,
        subset: bool = False,
    ) -> tuple[Task, int, NDArray[Any]]:
        if subset and classes is None and previous is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        present = labels.find_classes(y)
        declared = None if classes is None else labels.find_classes(column_or_1d(classes))
        if previous is None:
            self.classes_ = present if declared is None or y.ndim == 2 else declared
            self._sparse_labels = sparse.issparse(y)
        known, found = set(self.classes_.tolist()), set(present.tolist())
        task = labels.task_of(y, self.classes_)
        if declared is not None and y.ndim == 1 and set(declared.tolist()) != known:
            raise ValueError(
                f"`classes={classes!r}` is not the same as on last call to partial_fit, "
                f"was: {self.classes_!r}"
            )
        if previous is not None and task != previous["task"]:
            raise ValueError(
                f"The model was fitted to {previous['task']} targets, but y is {task}."
            )
        if not subset and found != known:
            raise ValueError(
                "warm_start can only be used where `y` has the same classes as in the previous "
                f"call to fit. Previously got {self.classes_}, `y` has {present}. Use partial_fit "
                "for some of the classes, or warm_start=False for others."
            )
        if not found <= known:
            raise ValueError(
                f"`y` has classes not in `self.classes_`. `self.classes_` has {self.classes_}. "
                f"'y' has {present}. Give every class to the first call of partial_fit."
            )
        n_targets = 1 if task == "binary" else len(present if y.ndim == 2 else known)
        return task, n_targets, labels.encode(y, self.classes_, dtype)

    def _encode_validation(self, y: Any, dtype: Any, network: Network) -> NDArray[Any]:
        unknown = set(labels.find_classes(y).tolist()) - set(self.classes_.tolist())
        if unknown and y.ndim == 1:
            raise ValueError(
                f"it has classes that y lacks: {sorted(unknown)}. y has {self.classes_}."
            )
        if unknown and network["task"] == "multilabel":
            raise ValueError(f"it has {y.shape[1]} labels, but y has {len(self.classes_)}.")
        return self._encode(y, dtype, network, subset=True)[2]

    def _class_factors(self, task: Task, data: Data) -> NDArray[Any] | None:
        if self.class_weight is None:
            return None
        if task == "multilabel":
            raise ValueError(
                "class_weight needs one class for each row, but y is multilabel. Use sample_weight."
            )
        return class_weights.weight_of_each_class(self.class_weight, self.classes_, data)

    def _summarize(self, network: Network, data: Data) -> tuple[NDArray[Any], NDArray[Any]]:
        if network["task"] != "multiclass":
            return super()._summarize(network, data)
        n_classes = len(self.classes_)
        return one_hot_rows(n_classes), class_weights.class_totals(data, n_classes)

    def predict(self, X: Any) -> Any:
        """Predict the most probable class, or each label whose probability is above one half.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_labels)
            The labels. A model that was fitted to a sparse multilabel y returns a sparse matrix.
        """
        decisions = self._output(X, "decision").astype(int)
        if self._state["network"]["task"] != "multilabel":
            return self.classes_.take(decisions[:, 0], mode="clip")  # one class has no rival
        return sparse.csr_matrix(decisions) if self._sparse_labels else decisions

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """Estimate the probability of each class or label.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities, in the order of `classes_`.
        """
        return self._per_class(X, "prediction", "both_probabilities", certainty=1)

    def predict_log_proba(self, X: Any) -> NDArray[Any]:
        """Compute the logarithm of `predict_proba` from the logits, so that it stays finite.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Log-probabilities, in the order of `classes_`.
        """
        return self._per_class(X, "log_probability", "both_logarithms", certainty=0)

    def _per_class(self, X: Any, output: str, pair: str, certainty: float) -> NDArray[Any]:
        state = self.__dict__.get("_state")
        if state is None or state["network"]["task"] != "binary":
            return self._output(X, output)
        both = self._output(X, pair)
        return both if len(self.classes_) == 2 else np.full_like(both[:, :1], certainty)
