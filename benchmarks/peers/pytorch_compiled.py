"""PyTorch with a whole step, from the gather to the update, as one ``torch.compile`` graph.

``backward`` and ``torch.optim`` would each break the graph, so the gradient is ``torch.func``'s and
Adam is written out, in scikit-learn's form.
"""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from benchmarks.peers.preparation import activation_name, prepare
from benchmarks.peers.pytorch_model import forward, log_loss
from nbmlp.benchmark.job import ALPHA, LEARNING_RATE, Job, Shape

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8

# Subnormal Adam moments slow a long fit. Threads inherit the mode, so set it before they start.
torch.set_flush_denormal(True)


def fit(job: Job, X: np.ndarray, y: np.ndarray) -> list[float]:
    """Train a new classifier and return each epoch's loss."""
    prepared, activation = prepare(job, X, y), activation_name(job)
    step = _compiled_step(replace(job.shape, epochs=1), job.dtype, activation)
    data = torch.from_numpy(prepared.X), torch.from_numpy(prepared.labels)
    params = [torch.tensor(array) for layer in prepared.layers for array in layer]
    moments = [(torch.zeros_like(param), torch.zeros_like(param)) for param in params]
    # The rate and the total are vectors of one: PyTorch 2.13 loses updates to a float64 scalar.
    counts = np.arange(1, job.shape.steps + 1).reshape(job.shape.epochs, -1, 1)
    rates = LEARNING_RATE * np.sqrt(1 - _BETA_2**counts) / (1 - _BETA_1**counts)
    losses = []
    for batches, epoch_rates in zip(prepared.epochs, rates.astype(X.dtype), strict=True):
        total = data[0].new_zeros(1)
        for rows, rate in zip(*map(torch.from_numpy, (batches, epoch_rates)), strict=True):
            step(params, moments, data, rows, rate, total)
        losses.append(total.item() / len(batches))
        # The untimed fit is one epoch. Compiling after it would be timed, so let that fail.
        torch.compiler.set_stance("fail_on_recompile")
    return losses


@functools.lru_cache(maxsize=1)
def _compiled_step(shape: Shape, dtype: str, activation: str) -> Callable[..., None]:
    """Return the step for one job, which compiles at its first call."""
    torch.compiler.set_stance("default")
    torch.compiler.reset()  # Earlier jobs' graphs would count towards the limit on recompiling.
    decay = ALPHA / shape.batch_size

    def batch_loss(params: list[torch.Tensor], X: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return log_loss(forward(X, params[::2], params[1::2], activation), y)

    def step(
        params: list[torch.Tensor],
        moments: list[tuple[torch.Tensor, torch.Tensor]],
        data: tuple[torch.Tensor, torch.Tensor],
        rows: torch.Tensor,
        rate: torch.Tensor,
        total: torch.Tensor,
    ) -> None:
        X, y = data[0].index_select(0, rows), data[1].index_select(0, rows)
        gradients, loss = torch.func.grad_and_value(batch_loss)(params, X, y)
        total.add_(loss + 0.5 * decay * sum(matrix.square().sum() for matrix in params[::2]))
        for param, gradient, (first, second) in zip(params, gradients, moments, strict=True):
            if param.ndim == 2:
                gradient = gradient + decay * param
            first.mul_(_BETA_1).add_((1 - _BETA_1) * gradient)
            second.mul_(_BETA_2).add_((1 - _BETA_2) * gradient.square())
            param.sub_(rate * first / (second.sqrt() + _EPSILON))

    # The C++ wrapper calls the graph's kernels without going back to Python between them.
    return torch.compile(step, fullgraph=True, dynamic=False, options={"cpp_wrapper": True})
