"""Bringing checked data into the form that kernels read through raw addresses."""

import functools
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import assert_all_finite

from nbmlp.backends.cuda.arrays import DeviceArray
from nbmlp.backends.interface import Workspace
from nbmlp.backends.tables import CONVERTIBLE, Converted
from nbmlp.sklearn_private import check_sample_weight
from nbmlp.training.options import Data
from nbmlp.training.selection import Selection

_AT_ONCE = 2**18  # elements of a memory map
_INT32 = np.dtype(np.int32)


def check_structure(matrix: Any, name: str) -> None:
    """Refuse a sparse matrix whose indices point outside it.

    SciPy builds some without a word, lets users edit the rest, and then converts them unchecked.
    """
    if not sparse.issparse(matrix) or _is_sound_csr(matrix):
        return
    try:
        _check_indices(matrix)
    except (ArithmeticError, AttributeError, IndexError, TypeError, ValueError) as error:
        raise ValueError(f"{name} is not a valid {matrix.format} matrix: {error}") from None


def _is_sound_csr(matrix: Any) -> bool:
    """Pass the usual matrix, in a tenth of the time that SciPy's check of a single row takes."""
    if matrix.format != "csr" or matrix.ndim != 2:
        return False
    data, indices, indptr = matrix.data, matrix.indices, matrix.indptr
    return bool(
        type(data) is type(indices) is type(indptr) is np.ndarray
        and data.ndim == indices.ndim == indptr.ndim == 1
        and indices.dtype is indptr.dtype is _INT32
        and len(indptr) == matrix.shape[0] + 1
        and (indptr.item(0), indptr.item(-1), len(data)) == (0, len(indices), len(indices))
        and (len(indptr) <= 2 or not np.count_nonzero(indptr[1:] < indptr[:-1]))
        and not np.count_nonzero(indices.view(np.uint32) >= min(matrix.shape[1], 2**31))
    )


def _check_indices(matrix: Any) -> None:
    # On a new wrapper: the constructors check, and may rebind the arrays that they are given.
    kind, shape = type(matrix), matrix.shape
    if matrix.format in ("csr", "csc", "bsr"):
        if matrix.indices.dtype.kind != "i" or matrix.indptr.dtype.kind != "i":
            raise TypeError("indices and indptr must hold signed integers")
        # SciPy's check skips this when the last entry is 0, and its differences can overflow.
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("indptr must not decrease")
        if matrix.format == "bsr" and np.remainder(shape, matrix.blocksize).any():
            raise ValueError("the shape must be a multiple of the block size")
        kind((matrix.data, matrix.indices, matrix.indptr), shape=shape).check_format()
    elif matrix.format == "coo":
        kind((matrix.data, matrix.coords), shape=shape)
    elif matrix.format == "dia":
        if (kind((matrix.data, matrix.offsets), shape=shape).offsets != matrix.offsets).any():
            raise ValueError("offsets must be whole numbers that fit the index type")
    elif matrix.format == "lil":
        lengths = list(map(len, matrix.rows))
        if len(lengths) != shape[0] or lengths != list(map(len, matrix.data)):
            raise ValueError("rows and data must hold lists of equal lengths, one for each row")
        _check_indices(matrix.tocsr())


def as_float(values: Any, dtype: Any, name: str) -> NDArray[Any]:
    """Make a C-ordered array of `dtype`, copying only if needed. Overflow is an error."""
    is_dense = values.flags.c_contiguous and values.flags.aligned
    if is_dense and type(values) is np.ndarray and values.dtype == dtype:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        array = np.require(values, dtype, ["C", "ALIGNED", "ENSUREARRAY"])
        if array.dtype != values.dtype:
            assert_all_finite(array, input_name=name)
    return array


def as_table(X: Any, dtype: Any) -> Any:
    """Make a C-ordered array, or a CSR array with sorted indices. Neither changes `X`."""
    if isinstance(X, DeviceArray | Converted):
        return X
    if not sparse.issparse(X):
        return as_float(X, dtype, "X")
    X = X.tocsr()
    indices, indptr = np.ascontiguousarray(X.indices), np.ascontiguousarray(X.indptr)
    table = sparse.csr_array((as_float(X.data, dtype, "X"), indices, indptr), shape=X.shape)
    return table if table.has_sorted_indices else table.sorted_indices()


def is_mapped(X: Any) -> bool:
    """Recognise a memory map, or a view of one, that kernels can read where it lies."""
    owner = X
    while isinstance(owner, np.ndarray):
        owner = owner.base
    is_view = isinstance(owner, mmap.mmap) and type(X) in (np.ndarray, np.memmap)
    return is_view and X.dtype in CONVERTIBLE and X.flags.aligned


def check_finite(X: NDArray[Any], dtype: Any, reader: str | None = None) -> None:
    """Refuse values that are not finite as `dtype`, looking at a few rows at a time."""
    if X.dtype.kind == "f":
        n_rows = max(1, _AT_ONCE // X.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(X), n_rows):
                block = X[start : start + n_rows].astype(dtype, copy=False)
                assert_all_finite(block, estimator_name=reader, input_name="X")


def in_place(X: NDArray[Any], dtype: Any) -> Any:
    """Make a table for the CPU of an `is_mapped` X, without a copy."""
    is_ready = X.dtype == dtype and X.flags.c_contiguous
    return X if is_ready else Converted(X, np.dtype(dtype))


def as_weights(sample_weight: Any, y: Any) -> NDArray[Any] | None:
    """Check the sample weights, and give them the type of `y`."""
    if sample_weight is None:
        return None
    weights = check_sample_weight(sample_weight, y, dtype=np.float64, ensure_non_negative=True)
    assert_all_finite(weights, input_name="sample_weight")  # a scalar is not checked above
    weights = as_float(weights, y.dtype, "sample_weight")
    # Kernels read a subnormal number as 0, so the sums of weights must too.
    if ((weights > 0) & (weights < np.finfo(y.dtype).tiny)).any():
        weights = np.where(weights < np.finfo(y.dtype).tiny, 0, weights)
    if not weights.any():
        raise ValueError(f"Every sample weight is too close to zero for {y.dtype}; scale them up.")
    with np.errstate(over="ignore"):  # they would likewise read the reciprocal of such a sum as 0
        if weights.sum(dtype=float) > 1 / float(np.finfo(y.dtype).tiny):
            raise ValueError(f"The sample weights are too large for {y.dtype}; scale them down.")
    return weights


@functools.lru_cache(maxsize=8)
def _ones(n_rows: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.broadcast_to(np.ones(1, dtype), (n_rows, 1))


def bind_data(workspace: Workspace, data: Data) -> None:
    """Attach the tables that a plan with a loss reads."""
    X, y, weights = data
    if isinstance(X, Selection):  # kernels read every table at the same row
        y, weights = X.spread(y), None if weights is None else X.spread(weights)
        X = X.table
    workspace.bind("X", X)
    workspace.bind("y", y)
    workspace.bind("sample_weight", _ones(len(y), y.dtype) if weights is None else weights[:, None])


@np.errstate(over="ignore")
def cast(arrays: Sequence[Any], dtype: np.dtype[Any]) -> Sequence[Any]:
    """Give arrays the type and the order that kernels read, if that is all that they lack."""
    try:
        return [x.astype(dtype, "C", "same_kind", False, False) for x in arrays]
    except (AttributeError, TypeError):
        return arrays
