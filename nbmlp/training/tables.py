"""Bringing checked data into the form that kernels read through raw addresses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import assert_all_finite

from nbmlp.sklearn_private import check_sample_weight


def check_structure(X: Any) -> None:
    """Refuse a sparse matrix whose indices point outside it. SciPy builds those without a word."""
    if sparse.issparse(X) and X.format in ("csr", "csc", "bsr"):
        # On a new wrapper, because the check may rebind the arrays of the matrix it is given.
        type(X)((X.data, X.indices, X.indptr), shape=X.shape).check_format(full_check=True)


def as_float(values: Any, dtype: Any, name: str) -> NDArray[Any]:
    """Make a C-ordered array of `dtype`, copying only if needed. Overflow is an error."""
    with np.errstate(over="ignore"):
        array = np.require(values, dtype, ["C", "ALIGNED", "ENSUREARRAY"])
        if array.dtype != values.dtype:
            assert_all_finite(array, input_name=name)
    return array


def as_table(X: Any, dtype: Any) -> Any:
    """Make a C-ordered array, or a CSR array with sorted indices. Neither changes `X`."""
    if not sparse.issparse(X):
        return as_float(X, dtype, "X")
    X = X.tocsr()
    indices, indptr = np.ascontiguousarray(X.indices), np.ascontiguousarray(X.indptr)
    table = sparse.csr_array((as_float(X.data, dtype, "X"), indices, indptr), shape=X.shape)
    return table if table.has_sorted_indices else table.sorted_indices()


def as_weights(sample_weight: Any, X: Any) -> NDArray[Any] | None:
    """Check the sample weights, and give them the type of `X`."""
    if sample_weight is None:
        return None
    weights = check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
    assert_all_finite(weights, input_name="sample_weight")  # a scalar is not checked above
    weights = as_float(weights, X.dtype, "sample_weight")
    # Kernels read a subnormal number as 0, so the sums of weights must too.
    if ((weights > 0) & (weights < np.finfo(X.dtype).tiny)).any():
        weights = np.where(weights < np.finfo(X.dtype).tiny, 0, weights)
    if not weights.any():
        raise ValueError(f"Every sample weight is too close to zero for {X.dtype}; scale them up.")
    return weights
