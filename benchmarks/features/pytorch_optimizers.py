"""Each entry's optimizer in PyTorch, with the L2 penalty as the matrices' weight decay."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from benchmarks.peers.pytorch_model import make_optimizer
from nbmlp.benchmark.job import LEARNING_RATE


class _Lion:
    """Lion, with one call for all the parameters wherever PyTorch has one."""

    def __init__(self, matrices: list[Tensor], rest: list[Tensor], decay: float) -> None:
        self._weights, self._n_matrices, self._decay = matrices + rest, len(matrices), decay
        self._means = [torch.zeros_like(weight) for weight in self._weights]

    @torch.no_grad()
    def step(self) -> None:
        gradients, n = [weight.grad for weight in self._weights], self._n_matrices
        torch._foreach_add_(gradients[:n], self._weights[:n], alpha=self._decay)
        directions = torch._foreach_lerp(self._means, gradients, 0.1)
        torch._foreach_sign_(directions)
        torch._foreach_add_(self._weights, directions, alpha=-LEARNING_RATE)
        torch._foreach_lerp_(self._means, gradients, 0.01)


class _Muon:
    """`torch.optim.Muon`, less its bfloat16, which most processors multiply far more slowly."""

    def __init__(self, matrices: list[Tensor], decay: float) -> None:
        self._matrices, self._decay = matrices, decay
        self._means = [torch.zeros_like(matrix) for matrix in matrices]

    @torch.no_grad()
    def step(self) -> None:
        for W, mean in zip(self._matrices, self._means, strict=True):
            gradient = W.grad.add_(W, alpha=self._decay)
            x = gradient.lerp(mean.lerp_(gradient, 0.05), 0.95)
            is_tall = x.shape[0] > x.shape[1]
            x = (x.T if is_tall else x) / x.norm().clamp(min=1e-7)
            for _ in range(5):
                gram = x @ x.T
                factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
                x = torch.addmm(x, factor, x, beta=3.4445)
            W.add_(x.T if is_tall else x, alpha=-LEARNING_RATE * 0.2 * max(W.shape) ** 0.5)


def _sgd(matrices: list[Tensor], rest: list[Tensor], decay: float) -> list[Any]:
    groups = [{"params": matrices, "weight_decay": decay}, {"params": rest}]
    return [torch.optim.SGD(groups, LEARNING_RATE, momentum=0.9, nesterov=True, fused=True)]


def _muon(matrices: list[Tensor], rest: list[Tensor], decay: float) -> list[Any]:
    return [make_optimizer(matrices[-1:], rest, decay), _Muon(matrices[:-1], decay)]


# Each takes the matrices, the other parameters and the decay, and gives optimizers to step in turn.
OPTIMIZERS: dict[str, Callable[..., list[Any]]] = {
    "adam": lambda *arguments: [make_optimizer(*arguments)],
    "lion": lambda *arguments: [_Lion(*arguments)],
    "muon": _muon,
    "sgd": _sgd,
}
