"""Asking a loss's `distribution` for what a regressor offers, in the units of y."""

import functools
import weakref
from collections.abc import MutableMapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.estimators.model import Model, kept_model
from nbmlp.estimators.targets import Quantities
from nbmlp.network.bound import Bound
from nbmlp.network.description import Network
from nbmlp.network.parts import Loss
from nbmlp.registry import bind

# For each network, since binding a loss takes longer than a small prediction.
_makers: MutableMapping[Network, tuple[Bound[Loss], Any]] = weakref.WeakKeyDictionary()


def _maker_of(model: Model) -> tuple[Bound[Loss], Any]:
    """Give the loss, and its `distribution` with the settings that are not learned, or None."""
    if (known := _makers.get(model.network)) is None:
        loss = bind(Loss, model.source["loss"])
        make = loss.part.distribution
        known = loss, make and functools.partial(make, **loss.wanted(make, loss.settings))
        _makers[model.network] = known
    return known


def as_levels(quantiles: Any) -> list[float]:
    """Check the `quantiles` that `predict` is asked for."""
    array = np.asarray(quantiles)
    levels = array.tolist() if array.dtype.kind == "f" and array.ndim == 1 else []
    for level in levels or [0]:
        if not 0 < level < 1:
            raise ValueError(
                f"quantiles must be a list of numbers between 0 and 1, not {quantiles!r}."
            )
    return levels


class Predictive:
    """The distribution of the targets for some rows. Each result has an axis of targets second.

    Parameters
    ----------
    estimator : MLPRegressor
    raw : ndarray of shape (n_samples, n_outputs)
        Its raw outputs for those rows.
    """

    def __init__(self, estimator: Any, raw: NDArray[Any]) -> None:
        model = kept_model(estimator)
        loss, make = _maker_of(model)
        targets = model.targets.as_edited(vars(estimator))
        assert isinstance(targets, Quantities)
        self._label, self._scaling = loss.label, targets.scaling
        self._shape = len(raw), targets.n_targets
        learned = {name: estimator.learned_params_[f"loss__{name}"][0] for name in loss.learnable}
        learned = loss.wanted(make.func, learned) if make and learned else {}
        self._distribution = make(raw.astype(float), **learned) if make else None

    def offers(self, name: str) -> bool:
        return hasattr(self._distribution, name)

    def _method(self, name: str, output: str) -> Any:
        if not self.offers(name):
            raise ValueError(
                f"The model was fitted with the {self._label}, which does not offer {output}: "
                f"that needs a loss whose `distribution` has `{name}`, such as 'gaussian'."
            )
        return getattr(self._distribution, name)

    def _in_units_of_y(self, values: NDArray[Any]) -> NDArray[Any]:
        return self._scaling.undo(values) if self._scaling else values

    def quantiles(self, quantiles: Any) -> NDArray[Any]:
        ppf, levels = self._method("ppf", "quantiles"), as_levels(quantiles)
        result = np.empty((*self._shape, len(levels)))
        for i, level in enumerate(levels):
            result[..., i] = self._in_units_of_y(ppf(level))
        return result

    def cdf(self, y: NDArray[Any]) -> NDArray[Any]:
        return self._method("cdf", "mixing")(self._scaling.apply(y) if self._scaling else y)

    def std(self) -> NDArray[Any]:
        std = np.broadcast_to(self._method("std", "return_std")(), self._shape)
        return std * (self._scaling.scale if self._scaling else np.ones(1))

    def sample(self, n_draws: int, random_state: np.random.RandomState) -> NDArray[Any]:
        rvs = self._method("rvs", "sample")
        draws = rvs(size=(n_draws, *self._shape), random_state=random_state)
        return np.moveaxis(self._in_units_of_y(np.asarray(draws, float)), 0, -1)

    def log_density(self, y: NDArray[Any]) -> NDArray[Any]:
        logpdf = self._method("logpdf", "log_density")
        if y.shape != self._shape:
            raise ValueError(
                f"y must have {self._shape[0]} rows, as X has, and {self._shape[1]} targets, as in "
                f"fit, but has {y.shape[0]} and {y.shape[1]}."
            )
        values = logpdf(self._scaling.apply(y) if self._scaling else y)
        total = np.reshape(values, (len(y), -1)).sum(axis=1)
        return total - np.log(self._scaling.scale).sum() if self._scaling else total
