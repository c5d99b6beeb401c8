"""PyTorch in eager mode, with fused Adam and no ``DataLoader``."""

import numpy as np
import torch
from torch.nn import functional

from benchmarks.peers.preparation import prepare
from nbmlp.benchmark.job import ALPHA, LEARNING_RATE, Job

# Subnormal Adam moments slow a long fit. Threads inherit the mode, so set it before they start.
torch.set_flush_denormal(True)


def fit(job: Job, X: np.ndarray, y: np.ndarray) -> list[float]:
    """Train a new classifier and return each epoch's loss."""
    prepared = prepare(job, X, y)
    features, labels = torch.from_numpy(prepared.X), torch.from_numpy(prepared.labels)
    weights = [torch.tensor(matrix, requires_grad=True) for matrix, _ in prepared.layers]
    biases = [torch.tensor(bias, requires_grad=True) for _, bias in prepared.layers]
    # Adam's weight decay is the penalty's gradient, and costs less than autograd's would.
    decay = ALPHA / job.shape.batch_size
    groups = [{"params": weights, "weight_decay": decay}, {"params": biases}]
    optimizer = torch.optim.Adam(groups, lr=LEARNING_RATE, fused=True)
    flat_weights = [matrix.detach().view(-1) for matrix in weights]
    losses = []
    for batches in prepared.epochs:
        total = 0.0
        for rows in torch.from_numpy(batches):
            logits = _forward(features.index_select(0, rows), weights, biases)
            loss = _log_loss(logits, labels.index_select(0, rows))
            total += loss.item() + 0.5 * decay * sum(flat.dot(flat).item() for flat in flat_weights)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        losses.append(total / len(batches))
    return losses


def _forward(
    hidden: torch.Tensor, weights: list[torch.Tensor], biases: list[torch.Tensor]
) -> torch.Tensor:
    for matrix, bias in zip(weights[:-1], biases[:-1], strict=True):
        hidden = torch.addmm(bias, hidden, matrix).relu_()
    return torch.addmm(biases[-1], hidden, weights[-1])


def _log_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    if logits.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(logits.squeeze(1), labels)
    return functional.cross_entropy(logits, labels)
