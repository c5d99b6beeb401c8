"""PyTorch training whose every input stays on the device, so that no step waits for the host."""

import math
from collections.abc import Callable

import torch

from benchmarks.peers.preparation import Prepared
from benchmarks.peers.pytorch_model import forward, log_loss, make_optimizer
from nbmlp import DeviceError
from nbmlp.benchmark.job import ALPHA, Job

# In elements. cuBLAS is slower on a matrix that is not aligned as a tensor of its own would be.
_ALIGNMENT = 64


def select_gpu(job: Job) -> torch.device:
    """Make the job's GPU current and allow TF32 products, or raise `DeviceError`."""
    if job.gpu is None or not torch.cuda.is_available() or job.gpu >= torch.cuda.device_count():
        raise DeviceError(f"PyTorch {torch.__version__} cannot use {job.device} as a GPU")
    torch.cuda.set_device(job.gpu)
    torch.set_float32_matmul_precision("high")
    return torch.device("cuda", job.gpu)


class ResidentTrainer:
    """A model, its data and its place in an epoch, in tensors that keep their addresses.

    Parameters
    ----------
    prepared : Prepared
        Gives the sizes and types. `load` copies the values.
    batch_size : int
    device : torch.device
    capturable : bool
        Whether `step` is to be recorded in a CUDA graph.
    """

    def __init__(
        self, prepared: Prepared, batch_size: int, device: torch.device, capturable: bool = False
    ) -> None:
        self._features = torch.empty_like(torch.from_numpy(prepared.X), device=device)
        self._labels = torch.empty_like(torch.from_numpy(prepared.labels), device=device)
        steps_per_epoch = len(prepared.X) // batch_size
        self._batches = torch.zeros((steps_per_epoch, batch_size), dtype=torch.int64, device=device)
        self._position = self._batches.new_zeros(1)
        self._total = self._features.new_zeros(())
        # The weights share one buffer, so that the penalty takes one product however deep they go.
        matrices = [matrix for matrix, _ in prepared.layers]
        sizes = [math.ceil(matrix.size / _ALIGNMENT) * _ALIGNMENT for matrix in matrices]
        self._flat = self._features.new_zeros(sum(sizes))
        self._weights = [
            part[: matrix.size].view(matrix.shape).detach().requires_grad_()
            for part, matrix in zip(self._flat.split(sizes), matrices, strict=True)
        ]
        self._biases = [
            self._features.new_zeros(len(bias), requires_grad=True) for _, bias in prepared.layers
        ]
        self._decay = ALPHA / batch_size
        self._optimizer = make_optimizer(self._weights, self._biases, self._decay, capturable)

    def load(self, prepared: Prepared) -> None:
        """Copy the data and initial weights to the device, and forget every earlier step."""
        matrices, biases = zip(*prepared.layers, strict=True)
        for tensor, array in zip(
            [self._features, self._labels, *self._weights, *self._biases],
            [prepared.X, prepared.labels, *matrices, *biases],
            strict=True,
        ):
            tensor.detach().copy_(torch.from_numpy(array))
        # Adam's moments and count start at zero. A graph has their addresses, so they must stay.
        for state in self._optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()
        self.rewind()

    def rewind(self) -> None:
        """Go back to the epoch's first batch."""
        self._position.zero_()
        self._total.zero_()

    def step(self) -> None:
        """Gather the next batch, add its loss to the epoch's total, and update the model."""
        rows = self._batches.index_select(0, self._position).view(-1)
        self._position.add_(1)
        logits = forward(self._features.index_select(0, rows), self._weights, self._biases)
        loss = log_loss(logits, self._labels.index_select(0, rows))
        self._total.add_(loss.detach()).add_(self._flat.dot(self._flat), alpha=0.5 * self._decay)
        loss.backward()
        self._optimizer.step()
        # With no gradients left, a recorded backward pass overwrites its own instead of adding.
        self._optimizer.zero_grad(set_to_none=True)

    def train(self, prepared: Prepared, step: Callable[[], None]) -> list[float]:
        """Train from the start with `step` or a replay of it, and return each epoch's loss."""
        self.load(prepared)
        losses = []
        for batches in prepared.epochs:
            self._batches.copy_(torch.from_numpy(batches))
            for _ in range(len(batches)):
                step()
            losses.append(self._total / len(batches))
            self.rewind()
        return torch.stack(losses).tolist()
