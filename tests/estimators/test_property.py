"""Random parameters, shapes and layouts give a finite model or a clear error, and never a crash."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from nbmlp.backends.cpu.workspace import CPUWorkspace
from nbmlp.training import predictor
from tests.backends.conftest import eager_threads, guarded_memory  # noqa: F401
from tests.estimators.cases import flat_weights, make

# Only these change the generated code, so they are few. All that is drawn is a run-time value.
DESIGNS = [
    ("multiclass", np.float64, {}),
    ("multiclass", np.float64, {"activation": "maxout", "dropout": 0.2}),
    ("binary", np.float32, {"solver": "sgd"}),
    ("multioutput", np.float64, {"solver": "lbfgs"}),
]
EDGES = 1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65, 100, 129  # around vectors and tiles
LAYOUTS = (
    np.ascontiguousarray,
    np.asfortranarray,
    lambda X: X.repeat(2, axis=1)[::-1, ::2],
    lambda X: np.broadcast_to(X[0], X.shape),
    lambda X: sparse.csr_array(X * (X > 0)),
    lambda X: sparse.csc_array(X * 0),
)
CLEAR = "validation set is too small", "non-finite", "weight", "output is NaN"


@pytest.fixture
def guards(request, monkeypatch):
    """`guarded_memory`, but with zeros in new inputs, which is where the optimisers start."""
    request.getfixturevalue("guarded_memory")
    load = CPUWorkspace.load

    def load_and_clear(workspace, *args):
        known, routine = set(workspace.inputs), load(workspace, *args)
        workspace.write(dict.fromkeys(workspace.inputs.keys() - known, 0))
        return routine

    monkeypatch.setattr(CPUWorkspace, "load", load_and_clear)
    monkeypatch.setattr(predictor, "_idle_for_many_rows", lambda *_: [])  # which have no guards


def pick(rng, *options):
    return options[rng.integers(len(options))]


def draw_data(rng, kind, dtype):
    n_rows, n_features = pick(rng, *EDGES[2:], 531), pick(rng, *EDGES, 600)
    X = rng.normal(size=(n_rows, n_features)) * pick(rng, 1, 1, 1, 1e-30, 1e18)
    if kind == "multioutput":
        y = rng.normal(size=(n_rows, pick(rng, *EDGES[1:])))
    else:
        y = np.arange(n_rows) % (2 if kind == "binary" else pick(rng, *EDGES[2:]))
    weights = pick(rng, None, rng.choice([0, 0.5, 3], n_rows))
    return pick(rng, *LAYOUTS)(X.astype(dtype)), y, weights


def draw_params(rng):
    return {
        "hidden_layer_sizes": [pick(rng, *EDGES) for _ in range(pick(rng, 1, 2))],
        "batch_size": pick(rng, "auto", *EDGES),
        "learning_rate_init": 10 ** rng.uniform(-5, 2),
        "alpha": 10 ** rng.uniform(-8, 2),
        "max_iter": pick(rng, 1, 3),
        "shuffle": pick(rng, True, False),
        "early_stopping": pick(rng, True, False),
        "validation_fraction": rng.uniform(0.05, 0.95),
        "n_jobs": pick(rng, 1, 2, 3),
    }


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("design", range(len(DESIGNS)))
@pytest.mark.usefixtures("eager_threads")
def test_a_finite_model_or_a_clear_error(design, guarded, request):
    if guarded:
        request.getfixturevalue("guards")
    (kind, dtype, fixed), errors = DESIGNS[design], []
    for seed in range(25):
        rng = np.random.default_rng([design, guarded, seed])
        X, y, weights = draw_data(rng, kind, dtype)
        model = make(kind, **fixed, **draw_params(rng))
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                predicted = model.fit(X, y, weights).predict(X)
        except ValueError as error:
            errors.append(str(error))
            continue
        assert np.isfinite(flat_weights(model)).all(), seed
        assert np.isfinite(predicted).all(), seed
        assert predicted.shape == y.shape, seed
        assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), predicted)
    assert [error for error in errors if not any(words in error for words in CLEAR)] == []
    assert len(errors) < 12
