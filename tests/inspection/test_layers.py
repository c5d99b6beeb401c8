import numpy as np
import pytest
from scipy import sparse, special
from sklearn.exceptions import NotFittedError

from nbmlp import MLPClassifier, inspection

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X, y = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32), np.arange(30) % 3


@pytest.mark.parametrize(("hidden", "form"), [((), np.array), ((5, 6), sparse.csr_array)])
def test_layers_match_numpy(hidden, form):
    model, h = MLPClassifier(hidden, max_iter=1).fit(X, y), X
    outputs = inspection.hidden_outputs(model, form(X))
    for got, W, b in zip(outputs, model.coefs_[:-1], model.intercepts_[:-1], strict=True):
        np.testing.assert_allclose(got, h := np.maximum(h @ W + b, 0), atol=1e-5)
    z = inspection.logits(model, form(X))
    np.testing.assert_allclose(z, h @ model.coefs_[-1] + model.intercepts_[-1], atol=1e-5)
    np.testing.assert_allclose(special.softmax(z, axis=1), model.predict_proba(X), atol=1e-5)


def test_summary_counts_what_is_trained():
    model = MLPClassifier(
        (5, 5),
        ["prelu", "relu"],
        normalization="batch",
        skip_connections=True,
        connectivity=[np.eye(4, 5), None, None],
        max_iter=1,
    )
    summary = inspection.summary(model.fit(X, y))
    assert summary.layers[0].n_parameters == 4 + 5 + 5 + 2 * 5 + 4 * 5
    assert str(summary).splitlines() == [
        "layer     inputs  units  activation  parameters",
        "hidden 0       4      5  prelu               44",
        "hidden 1       5      5  relu                40",
        "output         5      3  softmax             18",
        "total                                       102",
    ]


@pytest.mark.parametrize("function", [inspection.hidden_outputs, inspection.logits])
def test_only_fitted_networks_are_taken(function):
    with pytest.raises(NotFittedError):
        function(MLPClassifier(), X)
    with pytest.raises(TypeError, match="pass its last step"):
        function(object(), X)
