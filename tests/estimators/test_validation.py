"""Validation data, scoring and class weights."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss, mean_squared_error, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from nbmlp import MLPClassifier, MLPRegressor
from tests.estimators.cases import problem, some_weights

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ALL_X, ALL_Y = make_classification(400, 6, weights=[0.8], flip_y=0.1, random_state=0)
X, y, X_VAL, Y_VAL = ALL_X[:300], ALL_Y[:300], ALL_X[300:], ALL_Y[300:]
GIVEN = {"X_val": X_VAL, "y_val": Y_VAL}
SOLVERS = ["adam", "sgd", "lbfgs", "hessian_free"]


def classifier(**params):
    return MLPClassifier((8,), **{"max_iter": 6, "random_state": 0} | params)


@pytest.mark.parametrize("solver", SOLVERS)
def test_validation_data_are_scored_each_epoch_and_change_nothing(solver):
    models, weights = [], np.linspace(0, 2, 100)
    model = classifier(solver=solver)
    model.fit(X, y, **GIVEN, sample_weight_val=weights, callback=models.append)
    losses = [log_loss(Y_VAL, m.predict_proba(X_VAL), sample_weight=weights) for m in models]
    assert_allclose(model.validation_loss_curve_, losses)
    assert_allclose(model.validation_scores_, [m.score(X_VAL, Y_VAL, weights) for m in models])
    assert model.best_epoch_ is None
    assert_array_equal(model.coefs_[0], clone(model).fit(X, y).coefs_[0])


def test_early_stopping_restores_the_best_epoch_with_its_optimiser():
    params = {"learning_rate_init": 0.2, "scoring": "loss", "shuffle": False}
    model = classifier(early_stopping=True, max_iter=100, **params).fit(X, y, **GIVEN)
    assert model.best_epoch_ == np.argmin(model.validation_loss_curve_) + 1 < model.n_iter_ < 100
    assert model.best_validation_score_ == -min(model.validation_loss_curve_)
    shorter = classifier(max_iter=model.best_epoch_, **params).fit(X, y)  # on every row of X
    model.set_params(early_stopping=False).partial_fit(X, y)
    assert_array_equal(model.coefs_[0], shorter.partial_fit(X, y).coefs_[0])


def test_best_epoch_counts_the_epochs_before_a_warm_start():
    model = classifier(early_stopping=True, warm_start=True, scoring="loss")
    model.fit(X, y, **GIVEN).fit(X, y, **GIVEN)
    assert model.best_epoch_ == np.argmin(model.validation_loss_curve_) + 1 == 12


def test_a_named_scorer_sees_the_validation_data():
    model = classifier(early_stopping=True, scoring="roc_auc").fit(X, y, **GIVEN)
    assert model.best_validation_score_ == roc_auc_score(Y_VAL, model.predict_proba(X_VAL)[:, 1])


@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, sparse.coo_array, pd.DataFrame])
def test_a_callable_scorer_gets_the_held_out_rows_with_their_labels_and_weights(form):
    def accuracy(model, X, y, sample_weight):
        return model.score(X, y, sample_weight)

    given = form(X), np.array(["no", "yes"])[y], np.linspace(1, 2, 300)
    model = classifier(early_stopping=True, scoring=accuracy).fit(*given)
    default = classifier(early_stopping=True).fit(*given)
    assert_allclose(model.validation_scores_, default.validation_scores_)


def test_a_scorer_works_in_the_units_of_y():
    model = MLPRegressor(scale_target=True, scoring="neg_mean_squared_error", max_iter=2)
    model.fit(X, 1000 * X[:, 0], X_val=X_VAL, y_val=1000 * X_VAL[:, 0])
    error = mean_squared_error(1000 * X_VAL[:, 0], model.predict(X_VAL))
    assert_allclose(model.validation_scores_[-1], -error)
    assert_allclose(model.validation_loss_curve_[-1], error / model.target_scale_[0] ** 2 / 2)


@pytest.mark.parametrize("params", [{"loss": "focal"}, {"class_weight": "balanced"}])
def test_the_default_score_is_the_loss_where_accuracy_would_undo_a_choice(params):
    model = classifier(early_stopping=True, **params).fit(X, y)
    assert_array_equal(model.validation_scores_, np.negative(model.validation_loss_curve_))


def test_early_stopping_waits_for_the_spread_to_be_learned():
    random = np.random.default_rng(0)
    x = random.uniform(0, 1, (3000, 1))
    noise = (0.1 + 2 * x[:, 0]) * random.normal(size=3000)
    model = MLPRegressor("gaussian", (16,), early_stopping=True, random_state=0).fit(x, noise)
    low, high = model.predict([[0], [1]], return_std=True)[1]
    assert low < 0.5
    assert high > 1.8


def test_patience_starts_when_the_warm_up_ends():
    model = classifier(warmup_steps=60, tol=10.0, n_iter_no_change=2, max_iter=100).fit(X, y)
    assert model.n_iter_ == 32  # two steps in each epoch


def test_a_pipeline_transforms_the_validation_data():
    with sklearn.config_context(enable_metadata_routing=True):
        model = classifier().set_fit_request(X_val=True, y_val=True)
        pipeline = make_pipeline(StandardScaler(), model, transform_input=["X_val"])
        pipeline.fit(50 * X, y, X_val=50 * X_VAL, y_val=Y_VAL)
        expected = log_loss(Y_VAL, pipeline.predict_proba(50 * X_VAL))
    assert_allclose(model.validation_loss_curve_[-1], expected)


def test_validation_data_may_have_another_form_and_fewer_classes():
    rows = Y_VAL == 0
    model = classifier().fit(X, y, X_val=sparse.csc_array(X_VAL[rows]), y_val=list(Y_VAL[rows]))
    assert_allclose(
        model.validation_loss_curve_[-1], -model.predict_log_proba(X_VAL[rows])[:, 0].mean()
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"X_val": X_VAL}, "both X_val and y_val"),
        ({"sample_weight_val": Y_VAL}, "both X_val and y_val"),
        (GIVEN | {"X_val": X_VAL[:, :3]}, "X_val.*3 features"),
        (GIVEN | {"X_val": X_VAL * np.nan}, "X_val.*NaN"),
        (GIVEN | {"y_val": Y_VAL + 1}, r"y_val.*classes not in `self.classes_`: \[2\]"),
        (GIVEN | {"y_val": np.c_[Y_VAL, Y_VAL]}, "y_val.*multilabel"),
        (GIVEN | {"sample_weight_val": -1.0 - Y_VAL}, "X_val.*Negative"),
    ],
)
def test_bad_validation_data_are_named_and_leave_the_model_whole(given, message):
    model = classifier().fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.fit(X, 1 - y, **given)
    assert_array_equal(model.predict_proba(X), before)


def test_a_score_of_nan_names_the_scorer():
    with pytest.raises(ValueError, match=r"scoring=.* gives NaN"):
        classifier(scoring=lambda model, X, y: np.nan).fit(X, y, **GIVEN)


@pytest.mark.parametrize("class_weight", ["balanced", {"yes": 5}, {"no": 0.5, "yes": 2}])
def test_class_weights_are_sample_weights(class_weight):
    labels = np.array(["no", "yes"])[y]
    model = classifier(class_weight=class_weight).fit(X, labels)
    expected = classifier().fit(X, labels, compute_sample_weight(class_weight, labels))
    assert_allclose(model.coefs_[0], expected.coefs_[0], rtol=1e-12)


def test_balanced_classes_count_the_sample_weights():
    weights = np.linspace(0, 3, 300)
    model = classifier(class_weight="balanced").fit(X, y, weights, **GIVEN)
    factors = weights.sum() / (2 * np.bincount(y, weights))
    expected = classifier().fit(
        X, y, weights * factors[y], **GIVEN, sample_weight_val=factors[Y_VAL]
    )
    assert_allclose(model.validation_loss_curve_, expected.validation_loss_curve_)


@pytest.mark.parametrize(
    ("class_weight", "targets", "message"),
    [
        ({0: -1}, y, "class_weight must"),
        ({0: np.nan}, y, "class_weight must"),
        ({"0": 2}, y, r"names \['0'\], but the classes of y are \[0, 1\]"),
        ("balanced", np.c_[y, 1 - y], "multilabel"),
    ],
)
def test_bad_class_weights_are_refused(class_weight, targets, message):
    with pytest.raises(ValueError, match=message):
        classifier(class_weight=class_weight).fit(X, targets)


def test_partial_fit_cannot_balance_classes():
    with pytest.raises(ValueError, match="Give a dict"):
        classifier(class_weight="balanced").partial_fit(X, y, classes=[0, 1])


def test_labels_made_of_digits_are_not_taken_for_numbers():
    model = classifier(class_weight={"0": 9}).fit(X, y.astype(str))
    assert_array_equal(model.coefs_[0], classifier(class_weight={0: 9}).fit(X, y).coefs_[0])


def test_skops_keeps_boolean_class_weights():
    skops = pytest.importorskip("skops.io")
    model = classifier(class_weight={False: 9, True: 1}).fit(X, y == 1)
    loaded = skops.loads(skops.dumps(model), trusted=[MLPClassifier])
    assert loaded.class_weight == model.class_weight == {False: 9, True: 1}


def test_curves_line_up_when_a_warm_start_adds_validation():
    model = classifier(warm_start=True, scoring="loss").fit(X, y)
    model.set_params(early_stopping=True).fit(X, y, **GIVEN)
    assert np.isnan(model.validation_scores_[:6]).all()
    assert model.validation_scores_[model.best_epoch_ - 1] == model.best_validation_score_


def test_one_validation_row_has_no_r2():
    with pytest.raises(ValueError, match="two rows in X_val"):
        MLPRegressor().fit(X, y, X_val=X_VAL[:1], y_val=Y_VAL[:1])


def test_a_scorers_error_names_the_parameter():
    model = MLPRegressor(scoring="neg_max_error", early_stopping=True)
    with pytest.raises(TypeError, match="scoring='neg_max_error'"):
        model.fit(X, y, np.ones(300))


def test_an_exception_in_a_callback_restores_the_best_epoch():
    def fail(model):
        if model.n_iter_ == 5:
            raise LookupError("enough")

    model = classifier(early_stopping=True, scoring="loss", learning_rate_init=0.05)
    with pytest.raises(LookupError, match="enough"):
        model.fit(X, y, X_val=X_VAL, y_val=1 - Y_VAL, callback=fail)
    assert model.best_epoch_ < 5
    assert_allclose(-log_loss(1 - Y_VAL, model.predict_proba(X_VAL)), model.best_validation_score_)


@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel"])
def test_the_brier_score_is_minus_the_weighted_squared_error_of_the_probabilities(kind):
    X, y = problem(kind)
    weights = some_weights()
    model = classifier(scoring="brier").fit(X, y, X_val=X, y_val=y, sample_weight_val=weights)
    errors = model.predict_proba(X) - (y if y.ndim == 2 else y[:, None] == model.classes_)
    squares = (errors[:, kind == "binary" :] ** 2).sum(axis=1)
    assert_allclose(model.validation_scores_[-1], -np.average(squares, weights=weights))
    with pytest.raises(ValueError, match="needs a classifier"):
        MLPRegressor(scoring="brier").fit(X, X[:, 0])


def test_a_row_without_weight_does_not_spoil_the_validation_score():
    target, weights = np.r_[1e20, X[1:, 0]], np.arange(len(X)) > 0
    model = MLPRegressor(max_iter=2, random_state=0)
    model.fit(X, X[:, 0], X_val=X, y_val=target, sample_weight_val=weights)
    assert_allclose(model.validation_scores_[-1], model.score(X[1:], X[1:, 0]))
