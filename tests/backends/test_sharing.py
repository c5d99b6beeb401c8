"""Fits in several threads divide the cores."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from nbmlp.backends.cpu import threads
from nbmlp.backends.cpu.workspace import CPUWorkspace


@pytest.mark.parametrize(("n_jobs", "share"), [(None, 4), (8, 8)])
def test_only_other_threads_open_workspaces_take_from_the_default_share(n_jobs, share, monkeypatch):
    monkeypatch.setattr(threads, "_users", {})
    mine, nested, other = (CPUWorkspace("float32", {}, n_jobs) for _ in range(3))
    mine.n_threads = nested.n_threads = other.n_threads = 8
    assert mine.threads_now() == nested.threads_now() == 8
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(other.threads_now).result() == share
    assert mine.threads_now() == share
    other.close()
    assert mine.threads_now() == 8
