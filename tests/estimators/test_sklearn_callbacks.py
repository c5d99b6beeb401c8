"""The callbacks that scikit-learn's `set_callbacks` takes."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import callback
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.estimators.test_watching import X, classifier, y
from tests.versions import is_installed, needs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

WEIGHTS = 1.0 + 9 * y
X_VAL, Y_VAL, WEIGHTS_VAL = X[:500] + 0.3, y[:500], 10.0 - 9 * y[:500]


def accuracies(log):
    return [row["accuracy"] for row in log if row["task_name"] == "epoch"]


class Recorder(callback.FitCallback):
    def __init__(self):
        self.events = []

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(f"begin {context.task_name}")

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append(f"end {context.task_name} {fitted_estimator.n_iter_}")
        return fitted_estimator.n_iter_ == 2


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_scikit_learn_callbacks_see_each_task_and_can_stop(solver):
    classifier(solver=solver).set_callbacks(recorder := Recorder()).fit(X, y)
    epochs = ["begin epoch", "end epoch 1", "begin epoch", "end epoch 2"]
    assert recorder.events == ["setup", "begin fit", *epochs, "end fit 2", "teardown"]


def test_scikit_learn_callbacks_are_torn_down_after_a_failure():
    model = classifier().set_callbacks(recorder := Recorder())
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X * np.nan, y)
    assert recorder.events == ["setup", "begin fit", "teardown"]


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
def test_the_scoring_monitor_scores_each_epoch(weights):
    is_new = is_installed("scikit-learn>=1.10")
    monitor = callback.ScoringMonitor(**{"scoring_train" if is_new else "scoring": "accuracy"})
    models = []
    classifier().set_callbacks(monitor).fit(X, y, weights, callback=models.append)
    log = monitor.get_logs().train_scores if is_new else monitor.get_logs().data
    assert_allclose(accuracies(log), [model.score(X, y, weights) for model in models])


def test_under_routing_a_callback_may_ignore_the_metadata():
    given = {"sample_weight": WEIGHTS, "X_val": X_VAL, "y_val": Y_VAL}
    with sklearn.config_context(enable_metadata_routing=True):
        model = classifier().set_callbacks(Recorder()).fit(X, y, **given)
    assert_array_equal(model.coefs_[0], classifier(max_iter=2).fit(X, y, **given).coefs_[0])


@needs("scikit-learn>=1.10")
def test_the_scoring_monitor_gets_the_validation_data_and_both_weights():
    monitor = callback.ScoringMonitor(scoring_train="accuracy", scoring_val="accuracy")
    held_out = {"X_val": X_VAL, "y_val": Y_VAL, "sample_weight_val": WEIGHTS_VAL}
    models = []
    with sklearn.config_context(enable_metadata_routing=True):
        classifier().set_callbacks(monitor).fit(X, y, WEIGHTS, **held_out, callback=models.append)
    logs = monitor.get_logs()
    training = [model.score(X, y, WEIGHTS) for model in models]
    validation = [model.score(X_VAL, Y_VAL, WEIGHTS_VAL) for model in models]
    assert_allclose(accuracies(logs.train_scores), training)
    assert_allclose(accuracies(logs.val_scores), validation)


@needs("scikit-learn>=1.10")
def test_a_pipeline_routes_validation_data_to_the_scoring_monitor():
    monitor = callback.ScoringMonitor(scoring_val="accuracy")
    with sklearn.config_context(enable_metadata_routing=True):
        model = classifier().set_callbacks(monitor).set_fit_request(X_val=True, y_val=True)
        pipeline = make_pipeline(StandardScaler(), model, transform_input=["X_val"])
        pipeline.fit(X, y, X_val=X_VAL, y_val=Y_VAL)
    assert accuracies(monitor.get_logs().val_scores)[-1] == pipeline.score(X_VAL, Y_VAL)
