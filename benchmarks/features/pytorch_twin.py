"""PyTorch's side of each entry: eager, with fused optimizers and no ``DataLoader``.

It starts from nbmlp's NumPy initialisers, and visits the rows in the same order.
It handles one regularizer at a time, which is all that an entry has.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sklearn.utils import check_X_y
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.features.entries import DERIVATIVE
from benchmarks.features.extensions import targets_for
from benchmarks.features.pytorch_losses import LOSSES, Criterion
from benchmarks.features.pytorch_network import make_network
from benchmarks.features.pytorch_optimizers import OPTIMIZERS
from benchmarks.peers.preparation import shuffled_epochs
from nbmlp import Loss
from nbmlp.benchmark.job import ALPHA, SEED, Job
from nbmlp.registry import bind, name_of

# As for the plain peer: subnormal Adam moments would slow a long fit.
torch.set_flush_denormal(True)

_DEFAULT_LOSSES = {"classification": "log_loss", "regression": "squared_error"}
_PENALTIES = {"l1": torch.abs, "l2": torch.square}
# Adam's own weight decay gives alpha's gradient for free, but only after these have needed it.
_NEED_ALPHA_IN_GRADIENT = "gradient_clipping", "sam", "weight_decay"


def fit(job: Job, X: np.ndarray, y: np.ndarray) -> list[float]:
    """Return what `benchmarks.features.contestant.fit` does."""
    torch.manual_seed(SEED)
    X, y = check_X_y(X, y, multi_output=True)
    rng, loss = np.random.RandomState(SEED), job.parts.get("loss", _DEFAULT_LOSSES[job.task])
    bound = bind(Loss, loss)
    network = make_network(job, X, *_output_layer(job, bound, y.reshape(len(y), -1)), rng)
    for layer in job.parts.get("frozen_layers", ()):  # type: ignore[attr-defined]
        network[layer].requires_grad_(False)
    features, targets = torch.from_numpy(X), torch.from_numpy(targets_for(job, y))
    if job.task == "regression":
        targets = targets.view(len(X), -1)
    if DERIVATIVE in job.parts:
        return _curvatures(job, network, LOSSES[bound.name](network(features), targets))
    criterion = LOSSES["with_gaps" if "missing_targets" in job.parts else bound.name]
    trainer = _Trainer(job, network, criterion)
    return [
        sum(trainer.step(features.index_select(0, r), targets.index_select(0, r)) for r in batches)
        / len(batches)
        for batches in map(torch.from_numpy, _epochs(job, rng))
    ]


def _output_layer(job: Job, loss: Any, y: np.ndarray) -> tuple[int, np.ndarray | None]:
    """Return the number of raw outputs, and their starting bias if the loss chooses it."""
    n = job.shape.layers[-1]
    if loss.part.initial_bias is None:
        return 1 if job.task == "classification" and n == 2 else n, None
    if job.task == "classification":
        y = y * 1.0 if n == 2 else np.eye(n)[y[:, 0]]
    bias = loss.call(loss.part.initial_bias, y, np.ones(len(y)), multiclass=n > 2)
    return len(bias), bias


def _epochs(job: Job, rng: np.random.RandomState) -> Iterator[np.ndarray]:
    shape = job.shape
    if not job.parts.get("replacement"):
        return shuffled_epochs(shape, rng)
    size = shape.steps_per_epoch, shape.batch_size
    return (rng.randint(shape.n_samples, size=size, dtype=np.int64) for _ in range(shape.epochs))


def _matrices_and_rest(network: nn.Module) -> tuple[list[Tensor], list[Tensor]]:
    parameters = [p for p in network.parameters() if p.requires_grad]
    return [p for p in parameters if p.ndim == 2], [p for p in parameters if p.ndim != 2]


def _curvatures(job: Job, network: nn.Module, loss: Tensor) -> list[float]:
    """Take the products over all the rows at once, and keep the gradient's graph between them."""
    matrices, rest = _matrices_and_rest(network)
    penalty = 0.5 * ALPHA / job.shape.n_samples * sum(W.square().sum() for W in matrices)
    weights = matrices + rest
    gradient = torch.autograd.grad(loss + penalty, weights, create_graph=True)
    direction = [w.detach() for w in weights]
    products = (
        torch.autograd.grad(gradient, weights, direction, retain_graph=True)
        for _ in range(job.shape.epochs)
    )
    return [
        sum(float((d * p).sum()) for d, p in zip(direction, ps, strict=True)) for ps in products
    ]


class _Trainer:
    def __init__(self, job: Job, network: nn.Module, criterion: Criterion) -> None:
        parts: dict[str, Any] = job.parts
        self._network, self._criterion = network, criterion
        [(self._regularizer, self._setting)] = parts.get("regularizers", {"": 0.0}).items()
        self._matrices, rest = _matrices_and_rest(network)
        self._weights = self._matrices + rest
        self._flat = [W.detach().view(-1) for W in self._matrices]
        self._decay = ALPHA / job.shape.batch_size
        self._adds_alpha = self._regularizer in _NEED_ALPHA_IN_GRADIENT
        make = OPTIMIZERS[name_of(parts.get("solver", "adam"))]
        self._optimizers = make(self._matrices, rest, 0 if self._adds_alpha else self._decay)
        groups = getattr(self._optimizers[0], "param_groups", [])
        for group in groups:
            group["eps"] = parts.get("epsilon", 1e-8)
        if self._regularizer == "weight_decay":
            groups[0].update(weight_decay=self._setting, decoupled_weight_decay=True)
        self._schedule = self._average = None
        if parts.get("learning_rate") == "cosine":
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR
            self._schedule = schedule(self._optimizers[0], job.shape.steps)
        if parts.get("average"):
            self._average = [w.detach().clone() for w in self._weights]
        self._n_steps = 0

    def step(self, x: Tensor, y: Tensor) -> float:
        """Train on a batch, and return its loss with the penalties."""
        penalty = 0.5 * self._decay * sum(flat.dot(flat).item() for flat in self._flat)
        loss = self._loss(x.requires_grad_(self._regularizer == "adversarial"), y)
        if self._regularizer == "adversarial":
            [slope] = torch.autograd.grad(loss, x)
            self._backward(self._loss(x.detach().add(slope.sign(), alpha=self._setting), y))
        else:
            self._backward(loss)
        if self._regularizer == "sam":
            self._backward_at_worst_weights(x, y)
        elif self._regularizer == "gradient_clipping":
            nn.utils.clip_grad_norm_(self._weights, self._setting)
        self._update()
        return loss.item() + penalty

    def _loss(self, x: Tensor, y: Tensor) -> Tensor:
        name, setting = self._regularizer, self._setting
        if name == "mixup":
            share, partner = (
                torch.distributions.Beta(setting, setting).sample(),
                torch.randperm(len(x)),
            )
            z = self._network(x[partner].lerp(x, share.item()))
            return self._criterion(z, y[partner]).lerp(self._criterion(z, y), share.item())
        if name == "input_dropout":
            x = functional.dropout(x, setting)
        elif name == "gaussian_noise":
            x = x.add(torch.randn_like(x), alpha=setting)
        loss = self._criterion(self._network(x), y)
        if name in _PENALTIES:
            return loss + setting * sum(_PENALTIES[name](W).sum() for W in self._matrices)
        return loss

    def _backward(self, loss: Tensor) -> None:
        for weight in self._weights:
            weight.grad = None
        loss.backward()
        if self._adds_alpha:
            for W in self._matrices:
                W.grad.add_(W.detach(), alpha=self._decay)

    def _backward_at_worst_weights(self, x: Tensor, y: Tensor) -> None:
        ascent = [w.grad for w in self._weights]
        scale = self._setting / (nn.utils.get_total_norm(ascent).item() + 1e-12)
        for w, slope in zip(self._weights, ascent, strict=True):
            w.detach().add_(slope, alpha=scale)
        self._backward(self._loss(x, y))
        for w, slope in zip(self._weights, ascent, strict=True):
            w.detach().sub_(slope, alpha=scale)

    def _update(self) -> None:
        for optimizer in self._optimizers:
            optimizer.step()
        self._n_steps += 1
        if self._regularizer == "max_norm":
            for W in self._matrices:
                W.detach().renorm_(2, 1, self._setting)
        if self._schedule is not None:
            self._schedule.step()
        if self._average is not None:  # AveragedModel does the same, more slowly
            for mean, w in zip(self._average, self._weights, strict=True):
                mean.lerp_(w.detach(), 1 / self._n_steps)
