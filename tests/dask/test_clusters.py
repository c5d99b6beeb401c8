"""Clusters that lose workers, lack memory or do not exist yet; and local estimators on one."""

import os
import signal
import threading
import tracemalloc

import dask
import dask.array as da
import distributed
import joblib
import numpy as np
import psutil
import pytest
from sklearn.model_selection import GridSearchCV

from nbmlp.backends.cpu import threads
from nbmlp.dask import DaskMLPClassifier
from tests.dask.conftest import local_client
from tests.estimators.cases import assert_same_weights, few_epochs, make, problem

pytestmark = few_epochs
X, Y = problem(n_samples=600)
PARTS = da.from_array(X, (100, -1)), da.from_array(Y, 100)


def classifier(**params):
    return DaskMLPClassifier((7,), **{"max_iter": 4, "dropout": 0.1, "random_state": 0} | params)


def test_neither_a_killed_worker_nor_the_kind_of_cluster_changes_the_model():
    def listening(model):
        sockets = psutil.Process().net_connections()
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} <= {"127.0.0.1"}

    alone = classifier(n_replicas=2).fit(*PARTS, callback=listening)
    with pytest.raises(ValueError, match="No clients found"):
        distributed.default_client()
    assert alone.predict(PARTS[0]).compute().shape == Y.shape

    with local_client() as client:
        pids = list(client.run(os.getpid).values())

        def kill(model):
            if model.n_iter_ in (1, 2):  # the second dies while the next round is under way
                delay, pid = 0.01 * (model.n_iter_ - 1), pids.pop()
                threading.Timer(delay, os.kill, (pid, signal.SIGKILL)).start()

        assert_same_weights(classifier(n_replicas=2).fit(*PARTS, callback=kill), alone)
        assert not pids


def test_a_cluster_without_workers_is_an_error():
    with local_client(n_workers=0), pytest.raises(RuntimeError, match="no workers"):
        classifier().fit(*PARTS)


def test_a_search_and_incremental_fits_run_on_the_workers():
    from dask_ml.wrappers import Incremental

    grid = {"activation": ["relu", "snake"]}
    expected = GridSearchCV(make(), grid, cv=2).fit(X, Y).cv_results_["mean_test_score"]
    stepped = make()
    for start in range(0, len(X), 100):
        stepped.partial_fit(X[start : start + 100], Y[start : start + 100], classes=np.unique(Y))
    with local_client(), joblib.parallel_config(backend="dask"):
        search = GridSearchCV(make(), grid, cv=2, n_jobs=-1).fit(X, Y)
        wrapper = Incremental(make(), shuffle_blocks=False).fit(*PARTS, classes=np.unique(Y))
        nested = GridSearchCV(classifier(max_iter=1), {}, cv=2, n_jobs=-1, refit=False).fit(X, Y)
        assert wrapper.score(*PARTS) == stepped.score(X, Y)
    np.testing.assert_array_equal(search.cv_results_["mean_test_score"], expected)
    assert_same_weights(wrapper.estimator_, stepped)
    assert nested.best_score_ > 0


def test_a_task_uses_only_its_workers_threads(monkeypatch):
    monkeypatch.setattr(threads, "_cpu_count", lambda: 16)
    with local_client(processes=False, threads_per_worker=3) as client:
        for name in "OMP_NUM_THREADS", "NUMBA_NUM_THREADS":
            monkeypatch.delenv(name, raising=False)
        assert client.gather(client.map(threads.thread_limit, [None, -1, 8, 2])) == [3, 3, 3, 2]
        assert threads.thread_limit(None) == 16


def test_data_spill_to_disk_and_never_reach_the_client():
    n_rows, limit = 2**19, 2**22  # bytes that a worker keeps in memory: an eighth of X
    spilling = {"distributed.worker.memory.target": limit / 2**31}
    with dask.config.set(spilling), local_client(memory_limit=2**31) as client:
        X = da.random.default_rng(0).standard_normal((n_rows, 16), (2**15, -1), dtype="f")
        spilled = []

        def look(model):
            spilled.append(client.run(lambda dask_worker: dask_worker.data.spilled_total.memory))

        classifier(max_iter=1).fit(X[:500], X[:500, 0] > 0)
        for _ in range(3):  # the scheduler is in this process, and now and then adds a megabyte
            tracemalloc.start()
            model = classifier(max_iter=1).fit(X, X[:, 0] > 0, callback=look)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            if peak < X.nbytes / 8:
                break
        assert model.score(X, X[:, 0] > 0) > 0.95
    assert sum(spilled[0].values()) > X.nbytes * 0.9
    assert peak < X.nbytes / 8
