from contextlib import closing

import pytest

from benchmarks.peers import ACTIVATIONS, PEERS
from nbmlp.benchmark.contestants import fit_nbmlp, fit_scikit_learn
from nbmlp.benchmark.job import DTYPES, Job, Shape
from nbmlp.benchmark.worker import Worker


@pytest.fixture(scope="module", params=["jax", "pytorch"])
def worker(request):
    # In a worker, because both libraries change settings of the whole process.
    peer = PEERS[request.param]
    if peer.missing_packages():
        pytest.skip(f"{request.param} is not installed")
    worker = Worker(peer.contestant, threads=1)
    yield worker
    worker.close()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_peer_reaches_scikit_learns_loss(worker, n_classes, dtype):
    job = Job(Shape((6, 5, 4, n_classes), batch_size=8, steps_per_epoch=5, epochs=3), dtype)
    expected = fit_scikit_learn(job, *job.make_data())[-1]
    # The penalty is 1e-4 of this loss, so the tolerance would notice its absence.
    assert worker.fit(job).loss == pytest.approx(expected, rel=2e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS[1:])
def test_peer_trains_the_jobs_activation(worker, activation):
    job = Job(Shape((6, 5, 3), 8, 5, 3), "float64", parts={"activation": activation})
    assert worker.fit(job).loss == pytest.approx(fit_nbmlp(job, *job.make_data())[-1], rel=2e-5)


def test_compiled_pytorch_reaches_scikit_learns_loss_and_compiles_only_in_the_untimed_fit():
    peer = PEERS["pytorch-compile"]
    if missing := peer.missing_packages():
        pytest.skip(f"not installed: {missing}")
    job = Job(Shape((6, 5, 3), 8, 5, 3), "float64", parts={"activation": "tanh"})
    expected = fit_scikit_learn(job, *job.make_data())[-1]
    with closing(Worker(peer.contestant, threads=1)) as worker:
        worker.fit(job.warm_up())
        assert worker.fit(job).loss == pytest.approx(expected, rel=1e-9)


def test_compiled_pytorch_needs_a_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "not_a_real_compiler")
    assert "a C++ compiler" in PEERS["pytorch-compile"].missing_packages()
    assert "a C++ compiler" not in PEERS["pytorch"].missing_packages()
