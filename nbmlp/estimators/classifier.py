"""The classifier."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.metaestimators import available_if

from nbmlp.estimators import parameters, session
from nbmlp.estimators.base import BaseMLP, has_stochastic_solver
from nbmlp.estimators.docstrings import with_shared_docs
from nbmlp.estimators.gaps import read_with_gaps
from nbmlp.estimators.model import KEPT, kept_model
from nbmlp.estimators.predicting import predict
from nbmlp.sklearn_private import StrOptions
from nbmlp.training.residuals import accuracy_of_present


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
    soft_labels : bool, default=False
        Whether a row of y may hold a probability for each class, or one for the class 1.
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

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **parameters.CONSTRAINTS,
        "class_weight": [Mapping, StrOptions({"balanced"}), None],
        "soft_labels": ["boolean"],
    }
    class_weight: Any
    classes_: NDArray[Any]

    def __init__(
        self,
        hidden_layer_sizes: Any = (100,),
        activation: Any = "relu",
        *,
        solver: Any = "adam",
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
        frozen_layers: Any = None,
        replacement: bool = False,
        average: float = False,
        warmup_steps: int = 0,
        max_grad_norm: float | None = None,
        dropout: Any = 0.0,
        regularizers: Mapping[Any, Any] | None = None,
        class_weight: Any = None,
        soft_labels: bool = False,
        missing_targets: str = "error",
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
        """Train for one epoch on these rows. Not with a full-batch solver.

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
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' cannot be used with partial_fit, which sees only some of "
                "the rows. Give a dict, such as one from sklearn.utils.compute_class_weight."
            )
        session.partial_fit(self, (X, y, sample_weight), classes)
        return self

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
        (decisions,) = predict(self, X, "decision")
        return kept_model(self).targets.as_edited(vars(self)).decode(decisions)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy: the share of the rows whose every label is predicted rightly.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The inputs.
        y : array-like of shape (n_samples,) or (n_samples, n_labels)
            The labels. Probabilities stand for the likeliest class. A missing label is left out.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight for each sample.

        Returns
        -------
        float
        """
        targets = kept_model(self).targets.as_edited(vars(self))
        if targets.form.is_soft:
            y = targets.for_scorers(y)
        elif targets.form.has_gaps and targets.task == "multilabel" and not sparse.issparse(y):
            y, (predictions,) = read_with_gaps(y), predict(self, X, "decision")
            check_consistent_length(y, predictions, sample_weight)
            return accuracy_of_present(y, predictions, sample_weight)
        return super().score(X, y, sample_weight)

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
        return self._per_class(X, "prediction", "both_probabilities", 1)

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
        return self._per_class(X, "log_probability", "both_logarithms", 0)

    def _per_class(self, X: Any, output: str, pair: str, certainty: float) -> NDArray[Any]:
        if (self.__dict__.get(KEPT) or kept_model(self)).network.task != "binary":
            return predict(self, X, output)[0]
        (both,) = predict(self, X, pair)
        return both if len(self.classes_) == 2 else np.full_like(both[:, :1], certainty)
