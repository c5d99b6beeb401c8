"""Checking X and y, with scikit-learn's own rules, wherever they lie."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from narwhals.dependencies import (
    is_pandas_dataframe,
    is_pandas_series,
    is_polars_dataframe,
    is_polars_series,
)
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.utils import column_or_1d
from sklearn.utils.validation import validate_data

from nbmlp.backends.cuda.arrays import DeviceArray
from nbmlp.backends.placement import Placement
from nbmlp.estimators.gaps import read_with_gaps
from nbmlp.estimators.sharing import RowsOf
from nbmlp.network.weights import is_finite
from nbmlp.sklearn_private import check_y
from nbmlp.training import device_input, tables

_SPARSE_FORMATS = "csr", "csc"
_CSR = sparse.csr_array, sparse.csr_matrix
_SMALL = 2**16  # elements

Given = tuple[Any, Any, Any]  # X, y and the sample weights, as the user holds them


def _validate(estimator: Any, X: Any, **options: Any) -> Any:
    tables.check_structure(X, "X")
    with np.errstate(over="ignore", invalid="ignore"):  # the check sums X before looking closer
        return validate_data(estimator, X, accept_sparse=_SPARSE_FORMATS, **options)


@contextlib.contextmanager
def blaming_validation_data() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In the validation data (X_val, y_val): {error}") from error


def for_training(
    estimator: Any, given: Given, dtype: Any, placement: Placement, reset: bool = False
) -> Given:
    """Make X a table of `dtype`, or if that is None of its own float type, and check y.

    With `reset`, the estimator records X's features, and otherwise they must be those it has.
    """
    X, y, sample_weight = given
    if y is None:
        raise ValueError(
            f"This {type(estimator).__name__} estimator requires y to be passed, but the target y "
            "is None."
        )
    read = _shared_table if isinstance(X, RowsOf) else _table
    X = read(estimator, X, dtype, placement, reset)
    y = _targets(estimator, y, placement)
    if X.shape[0] != y.shape[0]:
        lengths = [X.shape[0], y.shape[0]]
        raise ValueError(f"Found input variables with inconsistent numbers of samples: {lengths}")
    return X, y, device_input.to_host(sample_weight, "sample_weight", placement)


def _table(estimator: Any, X: Any, dtype: Any, placement: Placement, reset: bool) -> Any:
    array = None if reset or dtype is None else plain(estimator, X)
    if (
        array is not None
        and array.size <= _SMALL
        and is_finite(array.data if sparse.issparse(array) else array)
    ):
        return tables.as_table(array, dtype)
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
    if (array := plain_targets(y)) is not None:
        return array
    y = device_input.to_host(y, "y", placement)
    tables.check_structure(y, "y")
    is_numeric = is_regressor(estimator)
    if estimator.missing_targets == "ignore" and not sparse.issparse(y):
        has_columns = np.shape(y)[1:] > (1,)
        if has_columns or is_numeric:
            return read_with_gaps(y) if has_columns else read_with_gaps(y).ravel()
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            y = check_y(y, multi_output=True, y_numeric=is_numeric, estimator=estimator)
    except ValueError as error:
        if "contains NaN" in str(error) and (is_numeric or np.shape(y)[1:] > (1,)):
            error.add_note("To train on the other targets, set missing_targets='ignore'.")
        raise
    except TypeError as error:
        if "NA" not in str(error):  # pandas' missing value cannot be compared with itself
            raise
        raise ValueError("Input y contains NA, a missing value.") from None
    is_column = y.ndim == 1 or y.shape[1] == 1
    if sparse.issparse(y) and (is_column or is_numeric):
        y = y.toarray()  # only a multilabel y needs to be remembered as sparse
    return column_or_1d(y, warn=True) if y.ndim == 2 and is_column else y


def plain_targets(y: Any) -> Any:
    """Return y as an array if scikit-learn would find no fault in it, or else None."""
    if type(y) is not np.ndarray:
        if not (is_polars_series(y) or (is_pandas_series(y) and isinstance(y.dtype, np.dtype))):
            return None
        y = np.asarray(y)
    kind = y.dtype.kind
    is_shaped = y.size and (y.ndim == 1 or (y.ndim == 2 and y.shape[1] > 1))  # a column warns
    is_sound = kind in "biu" or (kind == "U" and y.ndim == 1) or (kind == "f" and is_finite(y))
    return y if is_shaped and is_sound else None


def for_prediction(estimator: Any, X: Any, dtype: Any, placement: Placement) -> Any:
    """Return X, checked but for its finiteness. One on a GPU will be read as `dtype`."""
    if (array := plain(estimator, X)) is not None:
        return array
    if tables.is_mapped(X):
        X = _validate(estimator, X, reset=False, ensure_all_finite=False)
        tables.check_finite(X, np.promote_types(X.dtype, np.float32))
        return X
    resident = device_input.on_device(X, "X", placement)
    if resident is None:
        return _validate(estimator, X, reset=False)
    _validate(estimator, device_input.stand_in(resident), reset=False, ensure_all_finite=False)
    return resident.read_as(dtype)


def plain(estimator: Any, X: Any) -> Any:
    """Return X as an array or a CSR matrix if only its values can be wrong, or else None.

    scikit-learn would take longer to find no fault in a few rows than it takes to use them.
    """
    attributes = estimator.__dict__
    names, n_features = attributes.get("feature_names_in_"), attributes.get("n_features_in_", 0)
    if names is None and type(X) in _CSR:
        tables.check_structure(X, "X")
        is_usual = X.dtype.kind in "biuf" and X.shape[1:] == (n_features,)
        return X if is_usual and 0 < X.data.size <= _SMALL else None
    if names is not None or type(X) is not np.ndarray:
        is_frame = is_pandas_dataframe(X) or is_polars_dataframe(X)
        is_known = type(X) is list if names is None else is_frame and list(X.columns) == list(names)
        if not is_known or len(X) * n_features > _SMALL:
            return None
        try:
            X = np.ascontiguousarray(X)
        except (TypeError, ValueError):
            return None
    return X if X.shape[1:] == (n_features,) and X.dtype.kind in "biuf" and X.size else None
