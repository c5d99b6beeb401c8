"""Each form in which people have their data gives the clean array's result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tests.estimators.cases import assert_same_weights, few_epochs, flat_weights, make, problem
from tests.training.test_memory import peak_bytes

pytestmark = few_epochs
X, Y = (problem()[0] > 0.3).astype(float), np.arange(130) % 3  # every type holds 0 and 1


def assert_clean_result(given, clean=X, **params):
    model = make(max_iter=2, **params).fit(given, Y)
    expected = make(max_iter=2, **params).fit(clean, Y)
    assert_allclose(flat_weights(model), flat_weights(expected), rtol=1e-10, strict=True)
    assert_allclose(model.predict_proba(given), expected.predict_proba(clean), rtol=1e-10)


def read_only(array):
    return np.frombuffer(array.tobytes()).reshape(array.shape)


def unaligned(array):
    return np.frombuffer(b" " + array.tobytes(), offset=1).reshape(array.shape)


def mapped(array, folder):
    np.save(folder / "X.npy", array)
    return np.load(folder / "X.npy", mmap_mode="r")


DENSE = {
    "lists": X.tolist(),
    "fortran": np.asfortranarray(X),
    "strided": X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": X[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only(X),
    "unaligned": unaligned(X),
    **{kind: X.astype(kind) for kind in ("int8", "uint64", "bool", "float16", ">f8", "object")},
}


@pytest.mark.parametrize("form", DENSE)
def test_arrays(form):
    assert_clean_result(DENSE[form])


@pytest.mark.parametrize("dtype", ["float64", "int64", "Float64", "Int8", "boolean", "category"])
def test_pandas_frames(dtype):
    assert_clean_result(pytest.importorskip("pandas").DataFrame(X).astype(dtype).add_prefix("x"))


@pytest.mark.parametrize("dtype", ["Float64", "Int32", "Boolean"])
def test_polars_frames(dtype):
    polars = pytest.importorskip("polars")
    assert_clean_result(polars.DataFrame(X).cast(getattr(polars, dtype)))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_missing_value_in_a_frame_is_refused(library):
    frame = pytest.importorskip(library).DataFrame({"a": [1, None, 3], "b": [1, 2, 3]})
    with pytest.raises(ValueError, match="NaN"):
        make().fit(frame.convert_dtypes() if library == "pandas" else frame, [0, 1, 2])


@pytest.mark.parametrize("form", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_sparse_formats(form, kind):
    assert_clean_result(getattr(sparse, f"{form}_{kind}")(X))


@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("params", [{}, {"regularizers": {"mixup": 0.2}}], ids=str)
def test_unsorted_and_duplicate_indices(form, index_type, params):
    lines = X.T if form == "csc" else X
    indices = [np.tile(line.nonzero()[0][::-1], 2) for line in lines]
    indptr = np.cumsum([0, *map(len, indices)]).astype(index_type)
    indices = np.concatenate(indices).astype(index_type)
    kind = sparse.csc_array if form == "csc" else sparse.csr_array
    given = kind((np.full(len(indices), 0.5), indices.copy(), indptr), X.shape)
    assert given.indices.dtype == index_type
    assert_clean_result(given.asformat(form), **params)
    assert_array_equal(given.indices, indices)


def assert_clean_labels(given, classes, numbers):
    model, expected = make(max_iter=2).fit(X, given), make(max_iter=2).fit(X, numbers)
    assert_same_weights(model, expected)
    assert model.predict(X).tolist() == [classes[i] for i in expected.predict(X)]
    assert model.score(X, given) == expected.score(X, numbers)


@pytest.mark.parametrize("classes", [["a", "b", "c"], [False, True], [-1, 4, 9]], ids=str)
@pytest.mark.parametrize("form", ["list", "array", "pandas", "nullable", "category", "polars"])
def test_labels(classes, form):
    numbers = Y % len(classes)
    given = [classes[i] for i in numbers]
    if form == "array":
        given = np.array(given)
    elif form != "list":
        given = pytest.importorskip("polars" if form == "polars" else "pandas").Series(given)
        given = given.convert_dtypes() if form == "nullable" else given
        given = given.astype("category") if form == "category" else given
    assert_clean_labels(given, classes, numbers)


def test_categorical_labels_from_polars():
    polars, classes = pytest.importorskip("polars"), ["a", "b", "c"]
    given = polars.Series([classes[i] for i in Y])
    for kind in polars.Categorical, polars.Enum(classes[::-1]):
        assert_clean_labels(given.cast(kind), classes, Y)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float16", "float32", "float64"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_memory_maps(dtype, order, tmp_path):
    values = {"b": X, "u": 200 * X, "i": 100 * problem()[0], "f": problem()[0] ** 5 / 50}
    stored = values[np.dtype(dtype).kind].astype(dtype, order=order)
    assert_clean_result(mapped(stored, tmp_path), stored, early_stopping=True)
    assert_clean_result(mapped(stored, tmp_path)[::-1, ::2], stored[::-1, ::2])


@pytest.mark.parametrize(("dtype", "order"), [("f8", "C"), ("f8", "F"), ("f2", "C"), ("u1", "F")])
def test_a_memory_map_is_never_loaded_whole(dtype, order, tmp_path, monkeypatch):
    monkeypatch.setattr("nbmlp.training.predictor._AT_ONCE", 2**16)
    given = mapped(np.full((40_000, 200), 2, dtype, order), tmp_path)
    model, y = make(max_iter=1, batch_size=200), np.arange(len(given)) % 3

    def use(n_rows):
        model.fit(given[:n_rows], y[:n_rows]).predict(given[:n_rows])

    use(999)  # compiles
    assert peak_bytes(use, None) < given.size * 3 / 4


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_a_memory_map_is_checked_to_its_end(value, tmp_path):
    given = np.zeros((60_000, 6))
    given[-1, -1] = value
    with pytest.raises(ValueError, match="Input X contains"):
        make(dtype="float32").fit(mapped(given, tmp_path), np.arange(len(given)) % 3)
