import sys

import numpy as np
import pytest
from matplotlib import pyplot
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nbmlp import Activation, Loss, MLPRegressor
from nbmlp.plot import FormulaDisplay, TrainingCurveDisplay

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
Z = np.array([-2.0, -0.5, 0.25, 3.0])
S = expit(Z)


@pytest.fixture(autouse=True)
def _figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


@pytest.mark.parametrize("early_stopping", [False, True])
def test_training_curves_of_a_pipeline(early_stopping):
    model = MLPRegressor(max_iter=5, early_stopping=early_stopping)
    pipeline = make_pipeline(StandardScaler(), model).fit(X, X[:, 0])
    display = TrainingCurveDisplay.from_estimator(pipeline)
    display.figure_.canvas.draw()
    expected = {"training loss": model.loss_curve_}
    if early_stopping:
        assert display.lines_.pop("best epoch").get_xdata()[0] == model.best_epoch_
        expected["validation loss"] = model.validation_loss_curve_
        expected["validation score"] = model.validation_scores_
    assert {name: list(line.get_ydata()) for name, line in display.lines_.items()} == expected


def test_validation_describes_the_last_epochs():
    ax = pyplot.subplots()[1]
    display = TrainingCurveDisplay(loss=[4, 3, 2, 1], validation_loss=[5, 6]).plot(ax)
    assert [list(line.get_xdata()) for line in ax.lines] == [[1, 2, 3, 4], [3, 4]]
    assert display.score_ax_ is None


def test_only_a_fitted_network_has_curves():
    with pytest.raises(NotFittedError):
        TrainingCurveDisplay.from_estimator(MLPRegressor())
    with pytest.raises(TypeError, match="no loss_curve_"):
        TrainingCurveDisplay.from_estimator(StandardScaler().fit(X))


def assert_curves(display, values, derivative):
    np.testing.assert_allclose(display.line_.get_xydata(), np.c_[Z, values])
    np.testing.assert_allclose(display.derivative_line_.get_xydata(), np.c_[Z, derivative])


@pytest.mark.parametrize(
    ("activation", "values", "derivative"),
    [
        ("prelu", np.maximum(Z, Z / 4), np.where(Z > 0, 1, 0.25)),
        ("softmax", S, S * (1 - S)),
        ("swiglu", Z * S, S + Z * S * (1 - S)),
        (Activation(np.sign, derivative=lambda z: 2 * z), np.sign(Z), 2 * Z),
    ],
)
def test_activations(activation, values, derivative):
    assert_curves(FormulaDisplay.from_activation(activation, z=Z), values, derivative)


@pytest.mark.parametrize(
    ("loss", "options", "values", "derivative"),
    [
        ("log_loss", {}, -np.log(S), S - 1),
        ("log_loss", {"y": [0, 1, 0], "output": 2}, np.log(2 + np.exp(Z)), 1 / (1 + 2 / np.exp(Z))),
        (Loss(lambda y, z, *, k=1.0: k * (z - y) ** 2, k=3), {"y": 0}, 3 * Z**2, 6 * Z),
    ],
)
def test_losses(loss, options, values, derivative):
    assert_curves(FormulaDisplay.from_loss(loss, z=Z, **options), values, derivative)


@pytest.mark.parametrize(
    ("options", "text"),
    [({"y": -1}, "cannot take y=-1"), ({"output": 1}, "from 0 to 0"), ({"z": []}, "z must be")],
)
def test_bad_arguments(options, text):
    with pytest.raises(ValueError, match=text):
        FormulaDisplay.from_loss("poisson", **options)


def test_without_matplotlib_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"nbmlp\[plot\]"):
        TrainingCurveDisplay(loss=[1.0]).plot()


def test_two_models_share_the_axes_and_one_legend():
    figure, ax = pyplot.subplots()
    for name in "first", "second":
        model = MLPRegressor(max_iter=5, early_stopping=True).fit(X, X[:, 0])
        display = TrainingCurveDisplay.from_estimator(model, name=name, ax=ax)
    assert len(figure.axes) == 2
    labels = {text.get_text() for text in display.score_ax_.get_legend().get_texts()}
    assert {"first: validation score", "second: training loss"} <= labels
