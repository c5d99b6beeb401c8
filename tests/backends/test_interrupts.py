"""Ctrl-C during a compilation is raised after it, and harms no later fit."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from nbmlp.backends import cache

INTERRUPTED_IMPORT = """
import signal, sys
from nbmlp.backends.cpu.library import kernel_address

class Interrupter:
    def find_spec(self, name, *rest):
        if name == "numba.core.decorators":
            sys.meta_path.remove(self)
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupter())
try:
    kernel_address("shuffle")
except KeyboardInterrupt:
    print("interrupted", kernel_address("shuffle") > 0, kernel_address("pad") > 0)
"""


@pytest.fixture(autouse=True)
def cold_and_interruptible(tmp_path, monkeypatch):
    monkeypatch.setenv("NBMLP_CACHE_DIR", str(tmp_path))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler


def test_an_interrupt_leaves_numba_whole(python):
    assert python("-c", INTERRUPTED_IMPORT).split() == ["interrupted", *["True"] * 2]


def test_an_interrupt_in_a_finalizer_is_not_lost():
    class Handle:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        cache.cached("a", lambda: Handle() and b"code")


def test_other_threads_compile_too():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(cache.cached, "a", lambda: b"code").result() == b"code"
