"""Each built-in loss at its default settings in PyTorch: a batch's mean, from the raw outputs."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

_MIN_VARIANCE, _N_COMPONENTS, _TWEEDIE_POWER = 1e-6, 3, 1.5
_LEVELS = torch.tensor([0.1, 0.5, 0.9], dtype=torch.float64)

Criterion = Callable[[Tensor, Tensor], Tensor]


def _per_class(z: Tensor) -> Tensor:
    """Give two classes, which have one output, a logit each."""
    return functional.pad(z, (1, 0)) if z.shape[1] == 1 else z


def _log_loss(z: Tensor, y: Tensor, label_smoothing: float = 0.0) -> Tensor:
    return functional.cross_entropy(_per_class(z), y, label_smoothing=label_smoothing)


def _focal(z: Tensor, y: Tensor) -> Tensor:
    entropy = functional.cross_entropy(_per_class(z), y, reduction="none")
    return ((1 - torch.exp(-entropy)) ** 2 * entropy).mean()


def _brier(z: Tensor, y: Tensor) -> Tensor:
    n = z.shape[1]
    p, truth = (z.sigmoid(), y[:, None]) if n == 1 else (z.softmax(1), functional.one_hot(y, n))
    return functional.mse_loss(p, truth.to(z.dtype)) * n


def _summed(mean: Criterion, scale: float = 1.0) -> Criterion:
    """Turn a mean over the rows and the targets into nbmlp's, which adds up the targets."""
    return lambda z, y: mean(z, y) * (scale * y.shape[1])


def _poisson(z: Tensor, y: Tensor) -> Tensor:
    return functional.poisson_nll_loss(z, y) + (torch.xlogy(y, y) - y).mean()


def _gamma(z: Tensor, y: Tensor) -> Tensor:
    return (z - y.log() + y * torch.exp(-z) - 1).mean()


def _tweedie(z: Tensor, y: Tensor) -> Tensor:
    one, two = 1 - _TWEEDIE_POWER, 2 - _TWEEDIE_POWER
    return (y**two / (one * two) - y * torch.exp(one * z) / one + torch.exp(two * z) / two).mean()


def _quantile(z: Tensor, y: Tensor) -> Tensor:
    lowest, gaps = z.view(*y.shape, -1).tensor_split([1], dim=2)
    error = y[..., None] - torch.cat([lowest, functional.softplus(gaps)], dim=2).cumsum(2)
    return (error * _LEVELS.to(z.dtype) + functional.relu(-error)).sum() / len(y)


def _normal(error: Tensor, raw_variance: Tensor) -> Tensor:
    """The negative log-density. ``gaussian_nll_loss`` is slower, as it checks and clones."""
    variance = raw_variance.exp() + _MIN_VARIANCE
    return 0.5 * (error.square() / variance + variance.log() + math.log(2 * math.pi))


def _gaussian(z: Tensor, y: Tensor) -> Tensor:
    n = y.shape[1]
    mean, raw_variance, slopes = z.tensor_split([n, 2 * n], dim=1)
    error = y - mean
    if slopes.numel():
        rows, columns = torch.tril_indices(n, n, -1)
        error = error.index_add(1, rows, slopes * error.index_select(1, columns), alpha=-1)
    return _normal(error, raw_variance).mean()


def _gaussian_mixture(z: Tensor, y: Tensor) -> Tensor:
    n = y.shape[1]
    logits, means, raw_variances = z.view(len(z), -1, _N_COMPONENTS).split([1, n, n], dim=1)
    joint = logits.squeeze(1).log_softmax(1) - _normal(y[..., None] - means, raw_variances).sum(1)
    return -joint.logsumexp(1).mean()


def _with_gaps(z: Tensor, y: Tensor) -> Tensor:
    return functional.mse_loss(z, torch.where(y.isnan(), z.detach(), y)) * (0.5 * y.shape[1])


def _exposed(z: Tensor, y: Tensor) -> Tensor:
    return (y[:, -1:] * z.exp() - y[:, :-1] * z).sum() / len(y)


LOSSES: dict[str, Criterion] = {
    "log_loss": _log_loss,
    "with_gaps": _with_gaps,
    "exposed": _exposed,
    "label_smoothing": partial(_log_loss, label_smoothing=0.1),
    "focal": _focal,
    "brier": _brier,
    "squared_error": _summed(functional.mse_loss, scale=0.5),
    "absolute_error": _summed(functional.l1_loss),
    "huber": _summed(functional.huber_loss),
    "poisson": _summed(_poisson),
    "gamma": _summed(_gamma),
    "tweedie": _summed(_tweedie),
    "quantile": _quantile,
    "gaussian": _summed(_gaussian),
    "gaussian_mixture": _gaussian_mixture,
}
