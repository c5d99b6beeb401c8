"""PyTorch in eager mode, with fused Adam and no ``DataLoader``."""

import numpy as np
import torch

from benchmarks.peers.preparation import Prepared, activation_name, prepare
from benchmarks.peers.pytorch_model import forward, log_loss, make_optimizer
from benchmarks.peers.pytorch_resident import ResidentTrainer, select_gpu
from nbmlp.benchmark.job import ALPHA, Job

# Subnormal Adam moments slow a long fit. Threads inherit the mode, so set it before they start.
torch.set_flush_denormal(True)


def fit(job: Job, X: np.ndarray, y: np.ndarray) -> list[float]:
    """Train a new classifier and return each epoch's loss."""
    prepared = prepare(job, X, y)
    if job.gpu is None:
        return _train_on_cpu(job, prepared)
    trainer = ResidentTrainer(prepared, job.shape.batch_size, select_gpu(job))
    return trainer.train(prepared, trainer.step)


def _train_on_cpu(job: Job, prepared: Prepared) -> list[float]:
    features, labels = torch.from_numpy(prepared.X), torch.from_numpy(prepared.labels)
    weights = [torch.tensor(matrix, requires_grad=True) for matrix, _ in prepared.layers]
    biases = [torch.tensor(bias, requires_grad=True) for _, bias in prepared.layers]
    decay = ALPHA / job.shape.batch_size
    optimizer = make_optimizer(weights, biases, decay)
    flat_weights = [matrix.detach().view(-1) for matrix in weights]
    activation = activation_name(job)
    losses = []
    for batches in prepared.epochs:
        total = 0.0
        for rows in torch.from_numpy(batches):
            logits = forward(features.index_select(0, rows), weights, biases, activation)
            loss = log_loss(logits, labels.index_select(0, rows))
            total += loss.item() + 0.5 * decay * sum(flat.dot(flat).item() for flat in flat_weights)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        losses.append(total / len(batches))
    return losses
