"""Noticing validation rows that missed the preprocessing of X.

Later rows drift, and a refusal has no override. So the rules ask for a gross difference in
much of the table, a vast one in one feature, or a difference in rounding, which drift never makes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nbmlp.backends.placement import Placement
from nbmlp.training.device_input import rows_on_host
from nbmlp.training.options import Data
from nbmlp.training.selection import Selection

_LEAST_ROWS, _MOST_ROWS = 10, 512  # of each table
_MOST_FEATURES = 512


def check_same_scale(data: Data, held_out: Data, placement: Placement) -> None:
    """Refuse `held_out` if a sample of its rows is plainly on another scale than `data`."""
    if isinstance(data.X, Selection) and isinstance(held_out.X, Selection):  # of one table
        return
    X, X_val = (_sample(each, placement) for each in (data, held_out))
    if min(X.shape[0], X_val.shape[0]) < _LEAST_ROWS:
        return
    features = np.arange(X.shape[1])
    if len(features) > _MOST_FEATURES:
        n_entries = np.asarray((X != 0).sum(axis=0))
        features = np.sort(np.argsort(-n_entries, kind="stable")[:_MOST_FEATURES])
    X, X_val = _dense(X[:, features]), _dense(X_val[:, features])
    varies = X.min(axis=0) < X.max(axis=0)
    if not varies.any():
        return
    features, X, X_val = features[varies], X[:, varies], X_val[:, varies]
    with np.errstate(over="ignore", invalid="ignore"):
        is_off = _too_far(X, X_val) | _too_small(X, X_val) | _still_raw(X, X_val)
    if is_off.any():
        first = is_off.argmax()
        ranges = [f"{x[:, first].min():.3g} to {x[:, first].max():.3g}" for x in (X, X_val)]
        raise ValueError(
            f"X_val is on another scale than X: in a sample of rows, feature {features[first]} "
            f"runs from {ranges[0]} in X, but from {ranges[1]} in X_val. Transform both alike. A "
            "Pipeline does so only with metadata routing and transform_input=['X_val']."
        )


def _sample(data: Data, placement: Placement) -> Any:
    """Bring some rows that have weight to the host."""
    weights = data.sample_weight
    pool = np.arange(len(data.y)) if weights is None else np.flatnonzero(weights)
    chosen = np.random.default_rng(0).choice(pool, min(len(pool), _MOST_ROWS), replace=False)
    return rows_on_host(data.X, np.sort(chosen), placement)


def _dense(X: Any) -> NDArray[np.float64]:
    return np.asarray(X.toarray() if sparse.issparse(X) else X, float)


def _too_far(X: NDArray[Any], X_val: NDArray[Any]) -> NDArray[np.bool_]:
    """Find features whose values lie far outside those of X, if they are too many for drift."""
    centre = X.mean(axis=0)
    reach = abs(X - centre).max(axis=0)
    reach = np.maximum(reach, np.median(reach))  # or a feature that has barely moved would count
    excess = np.quantile(abs(X_val - centre), 0.75, axis=0) / reach
    is_far = excess > 3  # for a normal feature, about ten standard deviations
    return is_far if is_far.sum() >= max(2, len(is_far) / 4) else excess > 100


def _too_small(X: NDArray[Any], X_val: NDArray[Any]) -> NDArray[np.bool_]:
    """Find features that have shrunk towards 0 but still vary, if most have."""
    is_small = 8 * abs(X_val).mean(axis=0) < np.median(abs(X), axis=0)
    is_small &= (X_val != 0).mean(axis=0) > 0.5  # unlike a flag that has become rare
    return is_small & (is_small.sum() >= max(3, 0.75 * len(is_small)))


def _still_raw(X: NDArray[Any], X_val: NDArray[Any]) -> NDArray[np.bool_]:
    """Find features that have moved, and have round values only in X_val, if many have.

    Recorded values have few decimals, and scaling gives them many.
    """
    spread, spread_val = X.std(axis=0), X_val.std(axis=0)
    has_moved = abs(X_val.mean(axis=0) - X.mean(axis=0)) > spread
    has_moved |= (spread_val > 2 * spread) | (2 * spread_val < spread)
    is_raw = has_moved & (spread_val > 0) & _is_round(X_val).all(axis=0)
    is_raw &= (~_is_round(X)).sum(axis=0) > 0.5 * (X != 0).sum(axis=0)
    return is_raw & (is_raw.sum() >= len(is_raw) / 4)


def _is_round(X: NDArray[Any]) -> NDArray[np.bool_]:
    """Find the values with at most four decimals, to the precision of float32."""
    return np.isclose(X, X.round(4), rtol=2e-7, atol=0)
