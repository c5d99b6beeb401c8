"""PyTorch with a whole step, from the gather to the update, replayed as one CUDA graph."""

import warnings
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from benchmarks.peers.preparation import prepare
from benchmarks.peers.pytorch_resident import ResidentTrainer, select_gpu
from nbmlp.benchmark.job import Job

_WARM_UP_STEPS = 3

# Capture is this contestant's compilation: the untimed fit does it, and the timed ones reuse it.
_captured: dict[object, tuple[ResidentTrainer, Callable[[], None]]] = {}


def fit(job: Job, X: np.ndarray, y: np.ndarray) -> list[float]:
    """Train a new classifier and return each epoch's loss."""
    device, prepared = select_gpu(job), prepare(job, X, y)
    key = replace(job.shape, epochs=1), job.dtype, job.device
    if key not in _captured:
        _captured.clear()
        trainer = ResidentTrainer(prepared, job.shape.batch_size, device, capturable=True)
        trainer.load(prepared)
        _captured[key] = trainer, _capture(trainer)
    trainer, replay = _captured[key]
    return trainer.train(prepared, replay)


def _capture(trainer: ResidentTrainer) -> Callable[[], None]:
    """Record a step, and return a function that replays it."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        _warm_up(trainer)
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream):
        trainer.step()
    return graph.replay


def _warm_up(trainer: ResidentTrainer) -> None:
    """Make Adam's state and cuBLAS's workspace exist, since a graph must not create them."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
        for _ in range(_WARM_UP_STEPS):
            trainer.step()
            trainer.rewind()  # An epoch may have fewer steps than this loop.
