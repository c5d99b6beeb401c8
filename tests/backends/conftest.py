import numpy as np
import pytest

from nbmlp.backends.cpu import layout, threads, workspace

GUARD, GUARD_BYTES = 0xA5, 256


@pytest.fixture
def guarded_memory(monkeypatch):
    """Surround each CPU buffer with guard bytes, and fill it, padding and all, with NaN."""
    allocate, extent, pending, guards = layout.allocate, layout.extent, [], []

    def guarded_extent(buffer, sizes, itemsize):
        stride, size = extent(buffer, sizes, itemsize)
        gap = 0 if buffer.kind == "tally" else GUARD_BYTES  # all of a tally's room is summed
        pending.append((size, gap))
        return stride, size + gap

    def guarded_allocate(n_bytes):
        whole, address = allocate(n_bytes + 2 * GUARD_BYTES)
        memory, start = whole[GUARD_BYTES:-GUARD_BYTES], 0
        new = [whole[:GUARD_BYTES], whole[-GUARD_BYTES:]]
        for size, gap in pending:
            memory[start : start + size] = 0xFF if gap else 0
            new.append(memory[start + size : (start := start + size + gap)])
        pending.clear()
        for guard in new:
            guard.fill(GUARD)
        guards.extend(new)
        return memory, address + GUARD_BYTES

    monkeypatch.setattr(layout, "extent", guarded_extent)
    monkeypatch.setattr(layout, "allocate", guarded_allocate)
    yield
    assert all((guard == GUARD).all() for guard in guards), "a kernel wrote out of bounds"


@pytest.fixture
def eager_threads(monkeypatch):
    """Use as many threads as are asked for, whatever the work and the cores."""
    monkeypatch.setattr(threads, "_cpu_count", lambda: 8)
    monkeypatch.setattr(workspace, "_WORK_PER_THREAD", 1)
    monkeypatch.setattr(workspace, "_WORK_PER_RUN", 1)


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param
