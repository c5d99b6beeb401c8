"""Asking a loss's `distribution` for what a regressor offers, in the units of y."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.estimators.scaling import Scaling
from nbmlp.network.bound import Bound
from nbmlp.network.parts import Loss


class Predictive:
    """The distribution of the targets for some rows. Each result has an axis of targets second.

    Parameters
    ----------
    loss : Bound
        The loss that the model was fitted with.
    raw : ndarray of shape (n_samples, n_outputs)
        The network's raw outputs.
    learned : dict
        The model's ``learned_params_``.
    scaling : Scaling
        The units that the loss worked in.
    """

    def __init__(
        self, loss: Bound[Loss], raw: NDArray[Any], learned: Mapping[str, Any], scaling: Scaling
    ) -> None:
        self._label, self._scaling = loss.label, scaling
        self._shape = len(raw), len(scaling.scale)
        settings = {name: learned[f"loss__{name}"][0] for name in loss.learnable}
        make = loss.part.distribution
        self._distribution = loss.call(make, raw.astype(float), **settings) if make else None

    def _method(self, name: str, output: str) -> Any:
        if not hasattr(self._distribution, name):
            raise ValueError(
                f"The model was fitted with the {self._label}, which does not offer {output}: "
                f"that needs a loss whose `distribution` has `{name}`, such as 'gaussian'."
            )
        return getattr(self._distribution, name)

    def _per_target(self, values: Any) -> NDArray[Any]:
        return np.broadcast_to(values, self._shape)

    def quantiles(self, quantiles: Any) -> NDArray[Any]:
        ppf, levels = self._method("ppf", "quantiles"), np.asarray(quantiles)
        is_list = levels.dtype.kind == "f" and levels.ndim == 1 and levels.size
        if not (is_list and ((levels > 0) & (levels < 1)).all()):
            raise ValueError(
                f"quantiles must be a list of numbers between 0 and 1, not {quantiles!r}."
            )
        values = [self._scaling.undo(self._per_target(ppf(level))) for level in levels.tolist()]
        return np.stack(values, axis=-1)

    def std(self) -> NDArray[Any]:
        return self._per_target(self._method("std", "return_std")()) * self._scaling.scale

    def sample(self, n_draws: int, random_state: np.random.RandomState) -> NDArray[Any]:
        rvs = self._method("rvs", "sample")
        draws = rvs(size=(n_draws, *self._shape), random_state=random_state)
        return np.moveaxis(self._scaling.undo(draws), 0, -1)

    def log_density(self, y: NDArray[Any]) -> NDArray[Any]:
        logpdf = self._method("logpdf", "log_density")
        if y.shape != self._shape:
            raise ValueError(
                f"y must have {self._shape[0]} rows, as X has, and {self._shape[1]} targets, as in "
                f"fit, but has {y.shape[0]} and {y.shape[1]}."
            )
        values = np.reshape(logpdf(self._scaling.apply(y)), (len(y), -1))
        return values.sum(axis=1) - np.log(self._scaling.scale).sum()
