"""Parts that use every corner of the three contracts."""

import numpy as np
from scipy import special

import nbmlp


def swiglu(gate, value):
    return gate * special.expit(gate) * value


def maxout(*z, pieces=3):
    best = z[0]
    for other in z[1:]:
        best = np.maximum(best, other)
    return best


def prelu(z, *, slope=nbmlp.Learnable(0.25)):  # noqa: B008
    return np.where(z > 0, z, slope * z)


def squared_distance(x, W, b):
    lengths = np.sum(x**2, axis=1, keepdims=True) + np.sum(W**2, axis=0, keepdims=True)
    return (lengths - 2 * (x @ W)) * np.exp(np.minimum(b, 3))


radial = nbmlp.Activation(lambda d: 1 / (1 + abs(d)), combine=squared_distance)


def gaussian_loss(y, z, *, floor=1e-3):
    mean, raw = np.split(z, 2, axis=1)
    scale = np.logaddexp(raw, 0) + floor
    return 0.5 * ((y - mean) / scale) ** 2 + np.log(scale)


gaussian = nbmlp.Loss(
    gaussian_loss,
    task="regression",
    link=lambda z: z[:, : z.shape[1] // 2],
    n_outputs=lambda n_targets: 2 * n_targets,
    initial_bias=lambda y, w: np.r_[np.average(y, axis=0, weights=w), np.zeros(y.shape[1])],
)


def _above(z):
    """The logit of exceeding each class, which falls from one to the next."""
    gaps = np.logaddexp(z, 0)
    return z[:, :1] + gaps[:, :1] - np.cumsum(gaps, axis=1)


def ordinal_loss(y, z, *, multiclass):
    exceeds = 1 - np.cumsum(y, axis=1)[:, :-1] if multiclass else y
    return np.logaddexp(_above(z), 0) - exceeds * _above(z)


def ordinal_link(z, *, multiclass):
    p, one = special.expit(_above(z)), np.ones_like(z[:, :1])
    return -np.diff(np.hstack([one, p, 0 * one]), axis=1) if multiclass else p


ordinal = nbmlp.Loss(
    ordinal_loss, task="classification", link=ordinal_link, n_outputs=lambda n: max(n - 1, 1)
)


class Mixup(nbmlp.Regularizer):
    def perturb_batch(self, x, y, sample_weight, rng, *, concentration=0.4):
        share, partner = rng.beta(concentration, concentration), rng.permutation(x.shape[0])
        return tuple(share * v + (1 - share) * v[partner] for v in (x, y, sample_weight))


class MaxNorm(nbmlp.Regularizer):
    def constrain(self, W, *, limit=1.0):
        return W * limit / np.maximum(np.linalg.norm(W, axis=0, keepdims=True), limit)


class Sharpness(nbmlp.Regularizer):
    def gradient(self, objective, weights, x, y, *, radius=0.05):
        first = objective.gradient(weights, x, y)
        step = radius / np.sqrt(sum(np.sum(g**2) for g in first.values()) + 1e-12)
        return objective.gradient({k: w + step * first[k] for k, w in weights.items()}, x, y)


class Adversarial(nbmlp.Regularizer):
    def gradient(self, objective, weights, x, y, *, radius=0.05):
        worse = x + radius * np.sign(objective.input_gradient(weights, x, y))
        return objective.gradient(weights, worse, y)


def stable_log_loss(y, z):
    """A smooth function, whose two kinks at 0 cancel."""
    return np.maximum(z, 0) - z * y + np.log1p(np.exp(-abs(z)))
