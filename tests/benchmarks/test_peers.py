import pytest

from benchmarks.peers import PEERS
from nbmlp.benchmark.contestants import fit_scikit_learn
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
