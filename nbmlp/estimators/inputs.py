"""Checking X and y, with scikit-learn's own rules, wherever they lie."""

import contextlib
from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe, is_polars_dataframe
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.utils import column_or_1d
from sklearn.utils.validation import validate_data

from nbmlp.backends.cuda.arrays import DeviceArray
from nbmlp.backends.placement import Placement
from nbmlp.estimators.sharing import RowsOf
from nbmlp.sklearn_private import check_y
from nbmlp.training import device_input, tables

_SPARSE_FORMATS = "csr", "csc"
_SMALL = 2**16  # elements


def _validate(estimator: Any, X: Any, **options: Any) -> Any:
    tables.check_structure(X, "X")
    with np.errstate(over="ignore", invalid="ignore"):  # the check sums X before looking closer
        return validate_data(estimator, X, accept_sparse=_SPARSE_FORMATS, **options)


def for_training(
    estimator: Any, X: Any, y: Any, dtype: Any, placement: Placement, reset: bool
) -> tuple[Any, Any]:
    """Return X as a table of `dtype`, or if that is None of its own float type, and a checked y."""
    if y is None:
        raise ValueError(
            f"This {type(estimator).__name__} estimator requires y to be passed, but the target y "
            "is None."
        )
    read = _shared_table if isinstance(X, RowsOf) else _table
    X, y = read(estimator, X, dtype, placement, reset), _targets(estimator, y, placement)
    if X.shape[0] != y.shape[0]:
        lengths = [X.shape[0], y.shape[0]]
        raise ValueError(f"Found input variables with inconsistent numbers of samples: {lengths}")
    return X, y


def _table(estimator: Any, X: Any, dtype: Any, placement: Placement, reset: bool) -> Any:
    resident = device_input.on_device(X, "X", placement)
    is_mapped = placement.gpu is None and tables.is_mapped(X)
    X = _validate(
        estimator,
        device_input.stand_in(resident) if resident else X,
        reset=reset,
        dtype=None if is_mapped else (dtype or np.float64, np.float64, np.float32),
        ensure_all_finite=not (resident or is_mapped),
    )
    if resident:
        return device_input.checked(resident, dtype, placement)
    if is_mapped:
        dtype = dtype or (np.float32 if X.dtype == np.float32 else np.float64)
        tables.check_finite(X, dtype)
        return tables.in_place(X, dtype)
    return tables.as_table(X, dtype or X.dtype)


def _shared_table(estimator: Any, X: RowsOf, dtype: Any, placement: Placement, reset: bool) -> Any:
    given = X.source.given
    table = X.source.table(
        (str(dtype), placement.gpu), lambda: _table(clone(estimator), given, dtype, placement, True)
    )
    named = device_input.stand_in(table) if isinstance(table, DeviceArray) else given
    validate_data(estimator, named, reset=reset, skip_check_array=True)
    return X.select(table)


def _targets(estimator: Any, y: Any, placement: Placement) -> Any:
    y = device_input.to_host(y, "y", placement)
    tables.check_structure(y, "y")
    is_numeric = is_regressor(estimator)
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            y = check_y(y, multi_output=True, y_numeric=is_numeric, estimator=estimator)
    except TypeError as error:
        if "NA" not in str(error):  # pandas' missing value cannot be compared with itself
            raise
        raise ValueError("Input y contains NA, a missing value.") from None
    is_column = y.ndim == 1 or y.shape[1] == 1
    if sparse.issparse(y) and (is_column or is_numeric):
        y = y.toarray()  # only a multilabel y needs to be remembered as sparse
    return column_or_1d(y, warn=True) if y.ndim == 2 and is_column else y


def for_prediction(estimator: Any, X: Any, dtype: Any, placement: Placement) -> Any:
    """Return X, checked but for its finiteness. One on a GPU will be read as `dtype`."""
    if (array := bare(estimator, X)) is not None:
        return array
    if _is_plain_csr(estimator, X):
        return X
    if tables.is_mapped(X):
        X = _validate(estimator, X, reset=False, ensure_all_finite=False)
        tables.check_finite(X, np.promote_types(X.dtype, np.float32))
        return X
    resident = device_input.on_device(X, "X", placement)
    if resident is None:
        return _validate(estimator, X, reset=False)
    _validate(estimator, device_input.stand_in(resident), reset=False, ensure_all_finite=False)
    return resident.read_as(dtype)


def _is_plain_csr(estimator: Any, X: Any) -> bool:
    """Recognise a CSR matrix in which scikit-learn, more slowly, would find no fault."""
    if type(X) not in (sparse.csr_array, sparse.csr_matrix) or hasattr(
        estimator, "feature_names_in_"
    ):
        return False
    tables.check_structure(X, "X")
    is_small = X.dtype in (np.float32, np.float64) and 0 < X.data.size <= _SMALL
    return is_small and X.shape[1:] == (estimator.n_features_in_,) and np.isfinite(X.data).all()


def bare(estimator: Any, X: Any) -> Any:
    """Return X as an array if only its values, which kernels check, can be wrong; or else None.

    scikit-learn would take longer to check a small frame or list than to predict from it.
    """
    names = getattr(estimator, "feature_names_in_", None)
    n_features = getattr(estimator, "n_features_in_", 0)
    if names is None:
        is_small = type(X) is list and len(X) * n_features <= _SMALL
    elif is_pandas_dataframe(X) or is_polars_dataframe(X):
        is_small = len(X) * n_features <= _SMALL and list(X.columns) == list(names)
    else:
        return None
    if is_small:
        with contextlib.suppress(TypeError, ValueError):
            X = np.ascontiguousarray(X)
    is_float = type(X) is np.ndarray and X.dtype in (np.float32, np.float64)
    return X if is_float and X.shape[1:] == (n_features,) and X.size else None
