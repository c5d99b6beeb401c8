"""An entry's network as a PyTorch module, at the weights that nbmlp starts from."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.features.extensions import DENOMINATOR, NUMERATOR
from nbmlp import Activation
from nbmlp.benchmark.job import Job
from nbmlp.network.bound import n_pieces
from nbmlp.network.initialization import glorot_uniform
from nbmlp.registry import bind, name_of

_RBF_SAMPLE = 256  # the fewest rows that nbmlp shows to an initialiser


def _swiglu(z: Tensor) -> Tensor:
    gate, value = z.chunk(2, dim=1)
    return functional.silu(gate) * value


_UNITS: dict[str, Callable[[Tensor], Tensor]] = {
    "abs": torch.abs,
    "cos": torch.cos,
    "crelu": lambda z: torch.cat([z, -z], dim=1).relu_(),
    "elu": functional.elu,
    "gelu": functional.gelu,
    "hard_tanh": functional.hardtanh,
    "identity": lambda z: z,
    "leaky_relu": functional.leaky_relu,
    "logistic": torch.sigmoid,
    "maxout": lambda z: torch.maximum(*z.chunk(2, dim=1)),
    "mish": functional.mish,
    "relu": torch.relu_,
    "rrelu": partial(functional.rrelu, training=True),
    "selu": functional.selu,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "softmax": partial(torch.softmax, dim=1),
    "softplus": functional.softplus,
    "softsign": functional.softsign,
    "swiglu": _swiglu,
    "tanh": torch.tanh,
}
_NORMALIZATIONS = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm}


def _parameter(values: np.ndarray) -> nn.Parameter:
    return nn.Parameter(torch.tensor(np.ascontiguousarray(values)))


class _Affine(nn.Module):
    def __init__(self, W: np.ndarray, b: np.ndarray, mask: np.ndarray | None = None) -> None:
        super().__init__()
        self.matrix, self.bias = _parameter(W if mask is None else W * mask), _parameter(b)
        self.register_buffer("mask", None if mask is None else torch.tensor(mask * 1.0))

    def forward(self, x: Tensor) -> Tensor:
        matrix = self.matrix if self.mask is None else self.matrix * self.mask
        return torch.addmm(self.bias, x, matrix)


class _Radial(nn.Module):
    def __init__(self, centres: np.ndarray, sigma: np.ndarray) -> None:
        super().__init__()
        self.matrix, self.sigma = _parameter(centres), _parameter(sigma)

    def forward(self, x: Tensor) -> Tensor:
        return torch.exp(-(torch.cdist(x, self.matrix.T) / self.sigma).square())


class _Rational(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.p, self.q = _parameter(np.array(NUMERATOR)), _parameter(np.array(DENOMINATOR))

    def forward(self, z: Tensor) -> Tensor:
        p, q = self.p.unbind(), self.q.unbind()
        above = torch.addcmul(p[0], z, torch.addcmul(p[1], z, torch.addcmul(p[2], z, p[3])))
        return above / (1 + (z * torch.addcmul(q[0], z, q[1])).abs())


class _Skip(nn.Module):
    def __init__(self, layer: nn.Module, projection: np.ndarray | None) -> None:
        super().__init__()
        self.layer, self.matrix = layer, None if projection is None else _parameter(projection)

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x) + (x if self.matrix is None else x @ self.matrix)


class _Unit(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.forward = _UNITS[name]


def make_network(
    job: Job, X: np.ndarray, n_outputs: int, bias: np.ndarray | None, rng: np.random.RandomState
) -> nn.Sequential:
    """Draw each layer in nbmlp's order, with its initialisers. `bias` replaces the output's."""
    parts: dict[str, Any] = job.parts
    name, widths = name_of(parts.get("activation", "relu")), job.shape.layers[:-1]
    activation = bind(Activation, parts.get("activation", "relu"))
    draw = partial(activation.call, activation.part.init or glorot_uniform, rng)
    masks = parts.get("connectivity", [None] * len(widths))
    network, dtype = nn.Sequential(), getattr(torch, job.dtype)
    fans = [widths[0], *(width * (2 if name == "crelu" else 1) for width in widths[1:])]
    for fan_in, width, mask in zip(fans, widths[1:], masks, strict=False):
        if name == "rbf":
            sample = X[np.resize(rng.permutation(len(X)), max(width, _RBF_SAMPLE))]
            inputs = network(torch.from_numpy(sample)).detach().numpy()
            centres, _, settings = draw(fan_in, width, inputs=inputs)
            layer = _Radial(centres, settings["sigma"])
        else:
            W, b = draw(fan_in, width * n_pieces(activation))
            layer = nn.Sequential(_Affine(W, b, mask), *_after_affine(parts, name, width))
        if parts.get("skip_connections"):
            layer = _Skip(layer, None if fan_in == width else glorot_uniform(rng, fan_in, width)[0])
        network.append(layer.to(dtype))
    W, b = draw(fans[-1], n_outputs, inputs=None)
    return network.append(_Affine(W, b if bias is None else bias).to(dtype))


def _after_affine(parts: dict[str, Any], unit: str, width: int) -> list[nn.Module]:
    learned: dict[str, Any] = {"prelu": partial(nn.PReLU, width), "rational": _Rational}
    modules = [learned.get(unit, partial(_Unit, unit))()]
    if kind := parts.get("normalization"):
        modules.insert(0, _NORMALIZATIONS[kind](width))
    if rate := parts.get("regularizers", {}).get("dropout"):
        modules.append(nn.Dropout(rate))
    return modules
