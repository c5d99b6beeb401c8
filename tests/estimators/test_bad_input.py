"""Bad input is refused before any kernel runs, and awkward input is read correctly."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from nbmlp.backends.cpu.workspace import CPURoutine
from tests.estimators.cases import (
    N_SAMPLES,
    assert_same_weights,
    few_epochs,
    fitted,
    make,
    problem,
    public_attributes,
    some_weights,
)

pytestmark = few_epochs
X, y = problem()
ONES = np.ones(N_SAMPLES)


@pytest.fixture
def refuses(monkeypatch):
    """Check that a call raises before any kernel runs, and changes nothing about the model."""

    def check(model, method, text, *args, **kwargs):
        before = pickle.dumps(model)
        with monkeypatch.context() as patch:
            patch.setattr(CPURoutine, "run", lambda *_: pytest.fail("a kernel ran"))
            with pytest.raises((ValueError, TypeError, MemoryError), match=text):
                getattr(model, method)(*args, **kwargs)
        assert pickle.dumps(model) == before

    return check


def ending_in(array, value):
    array = array.astype(object if value is None else float)
    array.flat[-1] = value
    return array


def corrupt(form, **edits):
    matrix = sparse.csr_array(X).asformat(form) if form != "dia" else sparse.eye_array(*X.shape)
    for name, edit in edits.items():
        setattr(matrix, name, edit(getattr(matrix, name)))
    return matrix


def with_first_list(lists, first):
    lists[0] = first
    return lists


BAD_X = {
    "nan": (ending_in(X, np.nan), "NaN"),
    "infinity": (ending_in(X, -np.inf), "infinity"),
    "none": (ending_in(X, None), "NaN"),
    "sparse nan": (sparse.lil_array(ending_in(X, np.nan)), "NaN"),
    "no rows": (X[:0], "0 sample"),
    "no columns": (X[:, :0], "0 feature"),
    "1-D": (X[:, 0], "2D"),
    "3-D": (X[:, :, None], "dim 3"),
    "complex": (X + 1j, "Complex"),
    "text": (np.full(X.shape, "a"), "string"),
    "column too large": (corrupt("csr", indices=lambda i: i + 10**8), "valid csr"),
    "negative row": (corrupt("csc", indices=lambda i: i - 10**8), "valid csc"),
    "float indices": (corrupt("csr", indices=lambda i: i + 0.5), "valid csr"),
    "short data": (corrupt("csr", data=lambda d: d[:5]), "valid csr"),
    "short indptr": (corrupt("csr", indptr=lambda p: p[:5]), "valid csr"),
    "indptr past the end": (corrupt("csr", indptr=lambda p: p * 10**5), "valid csr"),
    "indptr back to zero": (corrupt("csr", indptr=lambda p: p * 10**5 * (p < p[-1])), "valid csr"),
    "block too large": (corrupt("bsr", indices=lambda i: i + 10**8), "valid bsr"),
    "coordinate too large": (corrupt("coo", row=lambda r: r + 10**8), "valid coo"),
    "short coordinates": (corrupt("coo", col=lambda c: c[:5]), "valid coo"),
    "extra offsets": (corrupt("dia", offsets=lambda _: np.arange(5)), "valid dia"),
    "huge offset": (corrupt("dia", offsets=lambda _: np.array([2**32])), "valid dia"),
    "ragged blocks": (corrupt("bsr", data=lambda d: np.ones((len(d), 7, 4))), "valid bsr"),
    "uneven lists": (corrupt("lil", data=lambda d: with_first_list(d, [1.0] * 999)), "valid lil"),
    "listed column": (corrupt("lil", rows=lambda r: with_first_list(r, [10**8] * 6)), "valid lil"),
}


@pytest.mark.parametrize(("bad", "text"), BAD_X.values(), ids=BAD_X)
def test_bad_inputs(refuses, bad, text):
    model = fitted()
    refuses(model, "fit", text, bad, y)
    refuses(model, "partial_fit", text, bad, y)
    refuses(model, "predict", text, bad)


def test_inputs_that_do_not_suit_the_model(refuses):
    model = fitted(dtype="float32")
    for bad, text in (X[:, 1:], "5 features"), (X * 1e100, "too large"):
        refuses(model, "partial_fit", text, bad, y)
        refuses(model, "predict", text, bad)


@pytest.mark.parametrize(
    ("kind", "bad", "text"),
    [
        ("multiclass", y[1:], "inconsistent numbers"),
        ("multiclass", None, "requires y"),
        ("multiclass", ending_in(y, np.nan), "NaN"),
        ("multiclass", y + 0.5, "Unknown label type: continuous.*MLPRegressor"),
        ("multiclass", y.astype(object), "Unknown label type"),
        ("multiclass", np.array([1, "a"] * 65, object), "mixes labels"),
        ("multiclass", np.c_[y, y], "only 0 and 1"),
        ("multilabel", np.empty((N_SAMPLES, 0)), "0 feature"),
        ("multilabel", corrupt("csc", indices=lambda i: i + 10**8), "y is not a valid"),
        ("regression", ending_in(ONES, np.inf), "infinity"),
        ("regression", ending_in(ONES, None), "NaN"),
        ("regression", np.full(N_SAMPLES, "a"), "string"),
        ("poisson", ending_in(ONES, -1), "1 values of y.*'poisson'"),
    ],
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_bad_targets(refuses, method, kind, bad, text):
    refuses(fitted(kind), method, text, X, bad)


@pytest.mark.parametrize(
    ("kind", "bad", "classes", "text"),
    [
        ("multiclass", y + 1, None, "classes not in"),
        ("multiclass", y.astype(str), None, "classes not in"),
        ("multiclass", y, [-5, 5], "not the same as on last call"),
        ("multiclass", y, [], "at least one class"),
        ("multiclass", problem("multilabel")[1], None, "fitted to multiclass"),
        ("multilabel", np.ones((N_SAMPLES, 2)), None, "layer sizes"),
    ],
)
def test_targets_that_do_not_suit_the_model(refuses, kind, bad, classes, text):
    refuses(fitted(kind), "partial_fit", text, X, bad, classes=classes)


def test_the_first_partial_fit_needs_every_class(refuses):
    refuses(make(), "partial_fit", "classes must be passed", X, y)
    refuses(make(), "partial_fit", "classes not in", X, y, classes=[-5, 5])


@pytest.mark.parametrize(
    ("bad", "text"),
    [
        (ending_in(ONES, -1), "Negative"),
        (ending_in(ONES, np.nan), "NaN"),
        (np.inf, "infinity"),
        (ONES * 0, "zero"),
        (ONES * 1e-320, "too close to zero"),
        (ONES * 1e307, "too large"),
        (ONES[1:], "shape"),
        (X, "1D"),
    ],
)
def test_bad_sample_weights(refuses, bad, text):
    refuses(fitted(), "partial_fit", text, X, y, bad)


@pytest.mark.parametrize(
    ("params", "text"),
    [
        ({"hidden_layer_sizes": (5, 0)}, "hidden_layer_sizes"),
        ({"hidden_layer_sizes": (2.5,)}, "hidden_layer_sizes"),
        ({"hidden_layer_sizes": (2**62,)}, "GiB of memory"),
        ({"activation": "rleu"}, "Did you mean 'relu'"),
        ({"loss": "poisson"}, "for regression"),
        ({"regularizers": {"dropuot": 0.1}}, "Did you mean 'dropout'"),
        ({"regularizers": {"l1": -1}}, "negative"),
        ({"regularizers": {"l1": np.nan}}, "finite"),
        ({"regularizers": {"dropout": 1}}, "dropout rate"),
        ({"regularizers": {"dropout": 0.1}, "dropout": 0.1}, "not both"),
        ({"dropout": 0.1, "solver": "lbfgs"}, "lbfgs"),
        ({"alpha": np.inf}, "alpha"),
        ({"learning_rate_init": np.nan}, "learning_rate_init"),
        ({"dtype": "float16"}, "dtype"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"early_stopping": True, "validation_fraction": 0}, "too small"),
    ],
    ids=str,
)
def test_bad_parameters(refuses, params, text):
    refuses(fitted().set_params(**params), "fit", text, X, y)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("seed", [int, np.random.RandomState])
def test_a_failure_in_training_changes_nothing_about_what_follows(method, seed):
    X, y = problem("regression")
    model = fitted("regression", random_state=seed(0))
    untouched = copy.deepcopy(model)
    with pytest.raises(ValueError, match="non-finite"):
        getattr(model, method)(X * 1e200, y)
    assert_same_weights(model.partial_fit(X, y), untouched.partial_fit(X, y))
    assert (model.loss_curve_, model.t_) == (untouched.loss_curve_, untouched.t_)


@pytest.mark.parametrize("name", ["alpha", "learning_rate_init"])
def test_a_rate_beyond_float32_is_a_divergence_and_leaves_no_model(name):
    model = make(dtype="float32", **{name: 1e300})
    with pytest.raises(ValueError, match="non-finite"):
        model.fit(X, y)
    assert not public_attributes(model)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def read_only(array):
    return np.broadcast_to(array, array.shape)


LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "backwards": lambda array: array[::-1].copy()[::-1],
    "unaligned": unaligned,
    "read-only": read_only,
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "object": lambda array: array.astype(object),
}


@pytest.mark.parametrize("rearrange", LAYOUTS.values(), ids=LAYOUTS)
def test_any_memory_layout_gives_the_same_model(rearrange):
    data = *problem("multioutput"), some_weights()
    model, expected = (make("multioutput").fit(*d) for d in (map(rearrange, data), data))
    assert_same_weights(model, expected)
    assert_array_equal(model.predict(rearrange(X)), expected.predict(X))


@pytest.mark.parametrize("layout", ["strided", "backwards", "unaligned", "read-only"])
@pytest.mark.parametrize("index_types", ["ii", "qq", "iq"])
def test_sparse_rows_may_be_unsorted_repeated_and_laid_out_anyhow(layout, index_types):
    rng, matrix = np.random.default_rng(0), sparse.csr_array(X.shape)
    indices = rng.integers(0, X.shape[1], 4 * N_SAMPLES).astype(index_types[0])
    indptr = np.arange(0, len(indices) + 1, 4, dtype=index_types[1])
    data = rng.normal(size=len(indices))
    dense = sparse.csr_array((data, indices, indptr), shape=X.shape).toarray()
    matrix.data, matrix.indices, matrix.indptr = (
        LAYOUTS[layout](array.copy()) for array in (data, indices, indptr)
    )
    assert_allclose(
        make().fit(matrix, y).predict_proba(matrix), make().fit(dense, y).predict_proba(dense)
    )
    assert_array_equal(matrix.indices, indices)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_smallest_problem(container):
    zero = container(np.zeros((1, 1)))
    model = make("regression", batch_size="auto", hidden_layer_sizes=1, max_iter=500)
    assert model.fit(zero, [2.0]).predict(zero) == pytest.approx([2], abs=0.1)
