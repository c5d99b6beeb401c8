"""The network, loss and optimizer of every PyTorch contestant."""

import torch
from torch.nn import functional

from nbmlp.benchmark.job import LEARNING_RATE


def make_optimizer(
    weights: list[torch.Tensor], biases: list[torch.Tensor], decay: float, capturable: bool = False
) -> torch.optim.Adam:
    """Return fused Adam, with the penalty ``decay / 2`` times the weights' sum of squares."""
    # Adam's weight decay is the penalty's gradient, and costs less than autograd's would.
    groups = [{"params": weights, "weight_decay": decay}, {"params": biases}]
    return torch.optim.Adam(groups, lr=LEARNING_RATE, fused=True, capturable=capturable)


def forward(
    hidden: torch.Tensor,
    weights: list[torch.Tensor],
    biases: list[torch.Tensor],
    activation: str = "relu",
) -> torch.Tensor:
    """Return a batch's logits."""
    activate = torch.relu_ if activation == "relu" else getattr(functional, activation)
    for matrix, bias in zip(weights[:-1], biases[:-1], strict=True):
        hidden = activate(torch.addmm(bias, hidden, matrix))
    return torch.addmm(biases[-1], hidden, weights[-1])


def log_loss(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return a batch's mean loss, without the penalty."""
    if logits.shape[1] == 1:
        return functional.binary_cross_entropy_with_logits(logits.squeeze(1), labels)
    return functional.cross_entropy(logits, labels)
