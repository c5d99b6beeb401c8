"""The estimators work wherever scikit-learn's do."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from nbmlp import MLPClassifier, MLPRegressor
from tests.estimators.cases import (
    COPIES,
    assert_same_weights,
    few_epochs,
    fitted,
    make,
    problem,
    some_weights,
)

pytestmark = few_epochs

# Repeating a row changes the batches, so scikit-learn checks its own MLP with these solvers.
FOR_WEIGHT_EQUIVALENCE = {
    MLPClassifier: {"solver": "lbfgs"},
    MLPRegressor: {"solver": "sgd", "tol": 1e-2, "random_state": 42},
}


@estimator_checks.parametrize_with_checks([MLPClassifier(max_iter=100), MLPRegressor(max_iter=100)])
def test_common_checks(estimator, check):
    if check.func.__name__ == "check_sample_weight_equivalence_on_dense_data":
        estimator = clone(estimator).set_params(**FOR_WEIGHT_EQUIVALENCE[type(estimator)])
    check(estimator)


@pytest.mark.parametrize("estimator", [MLPClassifier(max_iter=2), MLPRegressor(max_iter=2)])
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_param_validation,
    ],
)
def test_checks_outside_the_common_set(estimator, check):
    check(type(estimator).__name__, estimator)


@pytest.mark.parametrize("estimator", [MLPClassifier(), MLPRegressor()])
def test_no_method_changes_how_scikit_learn_treats_the_estimators(estimator):
    assert not hasattr(estimator, "transform")
    assert not hasattr(estimator, "decision_function")


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_sample_weight_is_routed_through_a_search_and_a_pipeline(kind):
    (X, y), weights = problem(kind), some_weights()
    with sklearn.config_context(enable_metadata_routing=True):
        model = make(kind).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        model.set_partial_fit_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), model)
        search = GridSearchCV(pipeline, {f"{pipeline.steps[1][0]}__alpha": [0.5]}, cv=2)
        search.fit(X, y, sample_weight=weights)
    expected = make(kind, alpha=0.5).fit(StandardScaler().fit_transform(X), y, weights)
    assert_same_weights(search.best_estimator_[-1], expected)


def test_a_clone_is_unfitted_and_fits_the_same():
    model = fitted(dropout=0.2)
    other = clone(model)
    assert not hasattr(other, "coefs_")
    assert_same_weights(other.fit(*problem()), model)


@pytest.mark.parametrize("duplicate", COPIES.values(), ids=COPIES)
def test_a_copy_predicts_and_trains_on_like_the_original(duplicate):
    X, y = problem()
    model = fitted(dropout=0.2)
    other = duplicate(model)
    assert_array_equal(other.predict_proba(X), model.predict_proba(X))
    assert_same_weights(other.partial_fit(X, y), model.partial_fit(X, y))
    assert other.loss_curve_ == model.loss_curve_


def test_feature_names_are_kept_until_a_refit():
    X, y = problem()
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = make().fit(frame, y)
    assert list(model.feature_names_in_) == list("abcdef")
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")


LABELS = {
    "strings": lambda k: np.array(["a", "bb", "c"])[k],
    "objects": lambda k: np.array(["a", "bb", "c"], object)[k],
    "categories": lambda k: pd.Series(np.array(["a", "bb", "c"])[k], dtype="category"),
    "nullable": lambda k: pd.Series(k, dtype="Int64"),
    "floats": lambda k: k - 1.0,
    "huge": lambda k: k.astype(np.uint64) + np.uint64(2**63),
    "big-endian": lambda k: k.astype(">i2"),
    "list": lambda k: k.tolist(),
}


@pytest.mark.parametrize("relabel", LABELS.values(), ids=LABELS)
def test_labels_of_any_type_come_back(relabel):
    X, y = problem()
    numbers = np.unique(y, return_inverse=True)[1]
    expected = relabel(make().fit(X, numbers).predict(X))
    assert make().fit(X, relabel(numbers)).predict(X).tolist() == list(expected)


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
def test_a_column_of_targets_warns_and_is_flattened(kind):
    X, y = problem(kind)
    with pytest.warns(DataConversionWarning):
        model = make(kind).fit(X, y[:, None])
    assert_array_equal(model.predict(X), fitted(kind).predict(X))


@pytest.mark.parametrize("kind", ["multiclass", "multilabel", "regression", "multioutput"])
def test_sparse_targets(kind):
    X, y = problem(kind)
    predicted = make(kind).fit(X, sparse.coo_array(y)).predict(X)
    assert sparse.issparse(predicted) == (kind == "multilabel")
    dense = predicted.toarray() if kind == "multilabel" else predicted
    assert_allclose(dense, fitted(kind).predict(X))
