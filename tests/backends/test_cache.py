import os
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nbmlp import MLPRegressor
from nbmlp.backends import cache
from nbmlp.backends.cpu import library
from nbmlp.backends.cpu.workspace import CPUWorkspace
from tests.backends.driving import compute
from tests.backends.processes import fit, run_fit


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("NBMLP_CACHE_DIR", str(tmp_path / "new" / "cache"))
    return tmp_path / "new" / "cache"


def never():
    raise AssertionError("the entry was built again")


def test_an_entry_is_built_once(folder):
    assert cache.cache_directory() == folder
    for key in (b"a", b"b"):
        assert cache.cached(key.decode(), lambda key=key: key) == key
    assert [cache.cached(key, never) for key in "ab"] == [b"a", b"b"]
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?", lambda b: b + b"?"]
)
def test_a_damaged_entry_mends(folder, damage):
    cache.cached("a", lambda: b"code")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.cached("a", lambda: b"rebuilt") == b"rebuilt"
    assert cache.cached("a", never) == b"rebuilt"


def test_an_entry_under_the_wrong_name_is_not_run(folder):
    cache.cached("a", lambda: b"code of a")
    (first,) = folder.iterdir()
    cache.cached("b", lambda: b"code of b")
    first.replace(*(set(folder.iterdir()) - {first}))
    assert cache.cached("b", lambda: b"rebuilt") == b"rebuilt"


def test_an_unwritable_folder_works(folder):
    folder.parent.touch()  # permissions would not stop root
    assert cache.cached("a", lambda: b"code") == b"code"


def test_concurrent_writers_leave_one_whole_entry(folder):
    code = bytes(2**20)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(cache.cached, "a" * 8, [lambda: code] * 8)) == {code}
    assert cache.cached("a", never) == code
    assert len(list(folder.iterdir())) == 1


def test_another_toolchain_gets_new_entries(folder, monkeypatch):
    cache.cached("a", lambda: b"old")
    monkeypatch.setattr(cache, "_TOOLCHAIN", b"upgraded")
    assert cache.cached("a", lambda: b"new") == b"new"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sys.implementation.cache_tag", "cpython-399"),
        ("numpy.__version__", "99.0"),
        ("scipy.__version__", "99.0"),
        ("os.environ", {"NUMBA_OPT": "0"}),
    ],
)
def test_all_that_is_compiled_in_is_part_of_the_key(monkeypatch, name, value):
    before = cache._hash_toolchain()
    monkeypatch.setattr(name, value)
    after = cache._hash_toolchain()
    monkeypatch.undo()
    assert after != before


def test_nothing_is_stored_once_the_source_has_changed_under_a_process(folder, monkeypatch):
    monkeypatch.setattr(cache, "_hash_toolchain", lambda: b"upgraded")
    assert cache.cached("a", lambda: b"of both versions") == b"of both versions"
    assert not folder.exists()


def test_a_failed_write_leaves_nothing(folder, monkeypatch):
    def fail(*paths):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "replace", fail)
    assert cache.cached("a", lambda: b"code") == b"code"
    assert not list(folder.iterdir())


def test_a_user_without_a_home_writes_nothing(tmp_path, monkeypatch):
    for name in ("NBMLP_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(cache.platformdirs, "user_cache_dir", lambda name: f"~/.cache/{name}")
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    monkeypatch.chdir(tmp_path)
    assert cache.cached("a", lambda: b"code") == b"code"
    assert not list(tmp_path.iterdir())


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "SIZE_LIMIT", 3500)
    monkeypatch.setattr(cache, "_bytes_until_trim", 0)
    for key in "abacad":
        for file in cache.cache_files():
            age(file.path, time.time() - file.last_used + 10)
        cache.cached(key, lambda: bytes(1000))
    assert len(list(folder.iterdir())) == 3
    assert [cache.cached(key, never) for key in "acd"] == [bytes(1000)] * 3


def test_only_abandoned_partial_files_are_removed(folder, monkeypatch):
    monkeypatch.setattr(cache, "_bytes_until_trim", 0)
    folder.mkdir(parents=True)
    paths = [folder / name for name in (f"{0:040}.a.part", f"{0:040}.b.part", "video.part")]
    for path, seconds in zip(paths, (10**5, 1, 10**5), strict=True):
        path.touch()
        age(path, seconds)
    cache.cached("a", lambda: b"code")
    assert [path.exists() for path in paths] == [False, True, True]


posix = pytest.mark.skipif(sys.platform == "win32", reason="needs owners and modes")


@posix
def test_the_cache_is_private_whatever_the_umask(folder):
    previous = os.umask(0)
    try:
        cache.cached("a", lambda: b"code")
    finally:
        os.umask(previous)
    assert [stat.S_IMODE(p.stat().st_mode) for p in (folder, *folder.iterdir())] == [0o700, 0o600]


@posix
@pytest.mark.parametrize(("mode", "code"), [(0o644, b"old"), (0o620, b"new"), (0o602, b"new")])
def test_an_entry_that_others_may_write_is_not_run(folder, mode, code):
    cache.cached("a", lambda: b"old")
    next(folder.iterdir()).chmod(mode)
    assert cache.cached("a", lambda: b"new") == code


@posix
@pytest.mark.parametrize(("owner", "code"), [(0, b"old"), (1000, b"old"), (1001, b"new")])
def test_only_entries_of_the_user_or_of_root_are_run(folder, monkeypatch, owner, code):
    cache.cached("a", lambda: b"old")
    status = next(folder.iterdir()).stat()
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: 1000)
        patch.setattr(os, "fstat", lambda _: os.stat_result((*status[:4], owner, *status[5:])))
        assert cache.cached("a", lambda: b"new") == code


def test_an_edited_formula_gets_new_code():
    for factor in (2.0, 3.0):
        (result,) = compute(CPUWorkspace, np.float32, [lambda z, k=factor: k * z], [[np.ones(3)]])
        np.testing.assert_array_equal(result, factor)


def test_other_widths_and_settings_compile_nothing():
    def train(n_features, n_outputs, **parameters):
        X = np.random.default_rng(0).normal(size=(20, n_features + n_outputs))
        y = X[:, n_features:].squeeze()
        MLPRegressor(**parameters).partial_fit(X[:, :n_features], y).predict(X[:, :n_features])

    train(4, 2, hidden_layer_sizes=(5, 6), dropout=0.1)
    before = set(library._addresses)
    train(1, 1, hidden_layer_sizes=(1, 1), dropout=0.5, batch_size=1, alpha=1.0)
    train(3, 70, hidden_layer_sizes=(70,) * 8, dropout=0.2, learning_rate_init=0.1, beta_1=0)
    assert set(library._addresses) == before


def test_processes_share_the_cache(tmp_path):
    """The first process also shows that Numba's bounds checks do not get into kernels."""
    cold = fit(tmp_path, NUMBA_BOUNDSCHECK="1")
    assert cold["compiled"]
    assert fit(tmp_path, NUMBA_DISABLE_JIT="1") == cold | {"compiled": False}

    entry = min(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:100])
    assert fit(tmp_path) == cold


def test_compiling_with_the_jit_disabled_is_a_clear_error(tmp_path):
    last_line = run_fit(tmp_path, NUMBA_DISABLE_JIT="1").stderr.splitlines()[-1]
    assert "unset NUMBA_DISABLE_JIT" in last_line


def test_no_engine_keeps_the_machine_that_compiled_its_code(folder, monkeypatch):
    """One that has generated code holds most of a megabyte."""
    emit, used = library.llvm.TargetMachine.emit_object, []
    monkeypatch.setattr(
        library.llvm.TargetMachine, "emit_object", lambda m, ir: used.append(m) or emit(m, ir)
    )
    library._load("pad", np.dtype(np.float32))
    assert used[-1].closed
