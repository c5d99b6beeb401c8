"""The peers' GPU code: on the CPU as far as it can run there, and on a GPU if there is one."""

import contextlib
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.peers import PEERS
from nbmlp.benchmark.contestants import fit_scikit_learn
from nbmlp.benchmark.job import Job, Shape
from nbmlp.benchmark.worker import ContestantDeviceError, Worker

GPU_PEERS = [name for name, peer in PEERS.items() if peer.runs_on("cuda")]


@pytest.fixture
def start(monkeypatch):
    """Start a peer, or its stand-in, in a worker: both libraries change the whole process."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    with contextlib.ExitStack() as stack:

        def start(name, contestant=None):
            if PEERS[name].missing_packages():
                pytest.skip(f"{name} is not installed")
            worker = Worker(contestant or PEERS[name].contestant, threads=1)
            return stack.enter_context(contextlib.closing(worker))

        yield start


def check_losses(worker, device):
    """Fit as a race does, so that a warm-up or an earlier fit that leaves a trace is noticed."""
    for n_classes, steps_per_epoch in (2, 5), (3, 2):
        shape = Shape((6, 5, 4, n_classes), 8, steps_per_epoch, epochs=1)
        for epochs in 1, 3, 3:
            job = Job(replace(shape, epochs=epochs), "float64", device=device)
            expected = fit_scikit_learn(job, *job.make_data())[-1]
            assert worker.fit(job).loss == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize("name", GPU_PEERS)
def test_cuda_loop_reaches_scikit_learns_loss_on_the_cpu(start, name):
    check_losses(start(name, f"peers_without_gpu:{name.replace('-', '_')}"), "cuda")


@pytest.mark.parametrize("name", GPU_PEERS)
def test_cuda_peer_refuses_a_missing_gpu(start, name):
    with pytest.raises(ContestantDeviceError, match="cannot use cuda:999"):
        start(name).fit(Job(Shape((4, 3), 4, 2, 1), device="cuda:999"))


@pytest.mark.gpu
@pytest.mark.parametrize("name", GPU_PEERS)
def test_cuda_peer_reaches_scikit_learns_loss(start, name):
    try:
        check_losses(start(name), "cuda")
    except ContestantDeviceError as error:
        pytest.skip(str(error))
