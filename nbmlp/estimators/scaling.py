"""The change of units that `scale_target` makes between y and what the loss sees."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.network.bound import Bound
from nbmlp.network.parts import Loss
from nbmlp.sklearn_private import InvalidParameterError

_ROUNDING = 16 * np.finfo(float).eps
_FARTHEST_OFFSET = 1000  # scales from 0, where float32 resolves a ten-thousandth of one
_ENOUGH_ROWS = 32  # to measure a standard deviation to about an eighth


class Scaling(NamedTuple):
    """Each target's offset and scale: the loss sees ``(y - offset) / scale``."""

    offset: NDArray[np.float64]
    scale: NDArray[np.float64]

    def result_type(self, dtype: Any) -> np.dtype[Any]:
        """Keep `dtype` for values in y's units, unless the offset would swamp their variation."""
        is_far = (abs(self.offset) > _FARTHEST_OFFSET * self.scale).any()
        return np.dtype(np.float64 if is_far else dtype)

    def apply(self, y: NDArray[Any]) -> NDArray[np.float64]:
        return (y - self.offset) / self.scale

    def undo(self, values: NDArray[Any]) -> NDArray[np.float64]:
        return values * self.scale + self.offset


def allowed_scaling(loss: Bound[Loss]) -> str:
    """Read a loss's `target_scaling`, or choose its default."""
    is_plain = loss.part.link is None and loss.part.valid_targets is None
    return loss.part.target_scaling or ("standardize" if is_plain else "none")


def may_centre(loss: Bound[Loss]) -> bool:
    """Tell whether a loss's targets may be shifted too. If not even scaled, that is an error."""
    if (allowed := allowed_scaling(loss)) not in ("standardize", "scale"):
        raise InvalidParameterError(
            f"scale_target=True cannot be used with the {loss.label}, whose target_scaling is "
            f"{allowed!r}. It must be 'standardize' or 'scale'."
        )
    return allowed == "standardize"


def is_robust(loss: Bound[Loss]) -> bool:
    """Tell whether a loss grows no faster than the residual, so a wild target has little pull."""
    if allowed_scaling(loss) != "standardize":
        return False
    try:
        y = np.array([[1e6], [-1e6], [2e6], [-2e6]])
        count = loss.part.n_outputs
        z = np.zeros((len(y), loss.call(count, 1, multiclass=False) if count else 1))
        with np.errstate(all="ignore"):
            values = loss.call(loss.part.function, y, z, multiclass=False)
        near, far = np.reshape(values, (2, -1)).sum(axis=1)
    except (IndexError, TypeError, ValueError):  # it needs several targets, or the network's inputs
        return False
    return bool(abs(far) <= 2.5 * abs(near) < np.inf)


def _usual_range(y: NDArray[Any]) -> tuple[float, float]:
    """Find the bounds beyond which a target is wild: for a normal y, 16 standard deviations."""
    middle = np.quantile(y, 0.5, method="lower")
    with np.errstate(over="ignore"):
        distances = abs(y[y != middle] - middle)
        if not len(distances):
            return middle, middle
        half, most = np.quantile(distances, [0.5, 0.9], method="lower")
        reach = min(100 * half, 10 * most)
        if (distances > reach).sum() > max(3, 0.02 * len(y)):  # too many for accidents
            reach *= 1000
        return middle - reach, middle + reach


def tamed(y: NDArray[Any]) -> NDArray[Any]:
    """Bring one target's wild values in to the bounds of the usual ones."""
    return np.clip(y, *_usual_range(y))


def measure_for(loss: Bound[Loss], y: NDArray[Any], sample_weight: NDArray[Any] | None) -> Scaling:
    """Find the units that suit a loss. For a robust one, wild targets have no part in them."""
    if not is_robust(loss):
        return measure(y, sample_weight, may_centre(loss))
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    y, weights = y[weights > 0], weights[weights > 0]
    each = [measure(target[:, None], weights * (tamed(target) == target), True) for target in y.T]
    return Scaling(*np.hstack(each))


def measure_present(loss: Bound[Loss], y: NDArray[Any], sample_weight: Any) -> Scaling:
    """Do the same for each target, on the rows that have it."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    present = enumerate(~np.isnan(y.T))
    return Scaling(
        *np.hstack([measure_for(loss, y[rows, i, None], weights[rows]) for i, rows in present])
    )


def measure(y: NDArray[Any], sample_weight: NDArray[Any] | None, centre: bool) -> Scaling:
    """Find each column's mean and standard deviation or, without `centre`, its mean magnitude."""
    if sample_weight is not None:
        y, sample_weight = y[sample_weight > 0], sample_weight[sample_weight > 0]
    unit = np.ldexp(1.0, np.frexp(abs(y).max(axis=0))[1] - 1)  # or squares could overflow
    y = y / unit
    if not centre:
        size = np.average(abs(y), axis=0, weights=sample_weight)
        return Scaling(np.zeros_like(size), np.where(size > 0, size * unit, 1))
    mean = y[0] + np.average(y - y[0], axis=0, weights=sample_weight)  # exact for a constant
    std = np.sqrt(np.average((y - mean) ** 2, axis=0, weights=sample_weight))
    return Scaling(mean * unit, np.where(std > _ROUNDING, std * unit, 1))


def revise(
    scaling: Scaling, earlier: NDArray[Any], latest: NDArray[Any], loss: Bound[Loss]
) -> tuple[Scaling, NDArray[Any] | None]:
    """Correct the units that a stream's `earlier` rows were too few, or too alike, to fix.

    A row holds its targets and then its weight, which is above 0. Return the units, and the rows
    to pass as `earlier` next time, or None if the units are final.
    """
    rows = np.concatenate([earlier, latest])
    y, centre = rows[:, :-1], may_centre(loss)
    new = measure_for(loss, y, rows[:, -1])
    # A change moves every prediction, so units that are roughly right stay.
    is_off = abs(np.log2(new.scale / scaling.scale)) > 1
    is_off |= abs(new.offset - scaling.offset) > new.scale
    is_off &= _is_open(earlier[:, :-1], centre)
    scaling = Scaling(*np.where(is_off, new, scaling))
    if not _is_open(y, centre).any():
        return scaling, None
    first = np.arange(min(len(y), _ENOUGH_ROWS))
    return scaling, rows[np.unique([*first, *y.argmin(axis=0), *y.argmax(axis=0)])]


def _is_open(y: NDArray[Any], centre: bool) -> NDArray[np.bool_]:
    """Tell for which targets these rows do not fix the units."""
    is_flat = (y == (y[:1] if centre else 0)).all(axis=0)
    return is_flat | (len(y) < _ENOUGH_ROWS)
