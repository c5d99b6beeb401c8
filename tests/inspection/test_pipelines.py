"""Derivatives with respect to the inputs of a pipeline, against finite differences."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from nbmlp import MLPRegressor, inspection
from tests.estimators.cases import few_epochs

pytestmark = few_epochs
RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3)) * [1, 10, 0.1] + [0, 50, 1]
Y = RNG.normal(size=(60, 2))
NEW = 1.3 * X[:9]  # some of which lies outside the fitted range


def fitted(*steps, X=X):
    model = MLPRegressor(hidden_layer_sizes=5, activation="tanh", max_iter=3, random_state=0)
    return make_pipeline(*steps, model).fit(X.copy(), Y)


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [StandardScaler(copy=False)],
        [StandardScaler(with_std=False), "passthrough", MaxAbsScaler(clip=True)],
        [make_pipeline(RobustScaler(), MinMaxScaler((-1, 2), clip=True))],
    ],
    ids=str,
)
def test_derivatives_are_in_the_units_of_the_pipelines_input(steps):
    pipeline, given, direction = fitted(*steps), NEW.copy(), RNG.normal(size=NEW.shape)
    changes = [pipeline.predict(NEW + h) - pipeline.predict(NEW - h) for h in 1e-6 * np.eye(3)]
    expected = np.stack(changes, axis=2) / 2e-6
    errors = pipeline.predict(NEW.copy()) - Y[:9]
    results = {
        "rof->rof": inspection.input_jacobian(pipeline, given),
        "rof,ro->rf": inspection.input_gradient(pipeline, given, Y[:9]),
        "rof,rf->ro": inspection.input_jvp(pipeline, given, direction),
    }
    for (sum_, result), others in zip(results.items(), [[], [errors], [direction]], strict=True):
        assert_allclose(result, np.einsum(sum_, expected, *others), atol=1e-7)
    assert_array_equal(given, NEW)


@pytest.mark.parametrize("form", [sparse.csr_array, lambda X: pd.DataFrame(X).add_prefix("x")])
def test_other_forms_of_x_give_the_same(form):
    pipeline, plain = fitted(MaxAbsScaler(), X=form(X)), fitted(MaxAbsScaler())
    result = inspection.input_jvp(pipeline, form(NEW), form(NEW))
    assert_allclose(result, inspection.input_jvp(plain, NEW, NEW), rtol=1e-9)


def test_another_step_is_refused_by_name():
    with pytest.raises(TypeError, match="cannot pass through PCA"):
        inspection.input_jacobian(fitted(StandardScaler(), PCA(2)), NEW)
