"""Drawing the activation that a model has learned."""

import numpy as np
import pytest
from matplotlib import pyplot
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from nbmlp import Learnable, MLPRegressor
from nbmlp.plot import FormulaDisplay
from tests.inspection.differences import slope
from tests.network.kinds import crelu, rational, rrelu

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = np.random.default_rng(0).normal(size=(20, 3))
Z = np.array([-2.0, -0.5, 0.25, 3.0])


@pytest.fixture(autouse=True)
def _figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def fit(activation, sizes=(1, 3)):
    model = MLPRegressor(hidden_layer_sizes=sizes, activation=activation, random_state=0)
    return model.set_params(max_iter=3, learning_rate_init=0.1).fit(X, X[:, 0])


def test_a_unit_is_drawn_with_its_own_settings():
    model = fit(["prelu", rational])
    (first,), (numerator,), (denominator,) = model.learned_params_.values()

    def curve(z):
        return rational(z, numerator=numerator, denominator=denominator[:, 2])

    display = FormulaDisplay.from_estimator(make_pipeline(model), layer=1, unit=2, z=Z)
    np.testing.assert_allclose(display.line_.get_ydata(), curve(Z))
    np.testing.assert_allclose(display.derivative, slope(curve, Z, 1), rtol=1e-6)
    assert display.name == "rational, layer 1, unit 2"
    display = FormulaDisplay.from_estimator(model, z=Z)
    np.testing.assert_allclose(display.derivative, np.where(Z > 0, 1, first))


def test_each_output_of_a_unit_has_a_curve():
    fitted = FormulaDisplay.from_estimator(fit(crelu), layer=1, unit=1, z=Z)
    for display in (fitted, FormulaDisplay.from_activation(crelu, z=Z)):
        np.testing.assert_array_equal(display.values, crelu(Z[:, None]))
        slopes = [line.get_ydata() for line in display.derivative_lines_]
        np.testing.assert_array_equal(slopes, [[0, 0, 1, 1], [-1, -1, 0, 0]])


def test_a_draw_takes_its_mean():
    display = FormulaDisplay.from_activation(rrelu, z=Z)
    np.testing.assert_allclose(display.derivative, np.where(Z > 0, 1, 11 / 48))


def test_what_cannot_be_drawn_is_refused():
    with pytest.raises(NotFittedError):
        FormulaDisplay.from_estimator(MLPRegressor())
    with pytest.raises(ValueError, match="no hidden layer"):
        FormulaDisplay.from_estimator(fit("relu", ()))
    with pytest.raises(ValueError, match="layer must be from 0 to 1, but is 2"):
        FormulaDisplay.from_estimator(fit("relu"), layer=2)
    with pytest.raises(ValueError, match="unit must be from 0 to 2, but is -1"):
        FormulaDisplay.from_estimator(fit("relu"), layer=1, unit=-1)


def test_a_function_that_has_changed_its_settings_is_refused(monkeypatch):
    model = fit(rational)
    monkeypatch.setitem(rational.__kwdefaults__, "numerator", Learnable([0, 1, 2]))
    with pytest.raises(ValueError, match="other learnable settings"):
        FormulaDisplay.from_estimator(model, layer=1)
