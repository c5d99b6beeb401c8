"""The limit on memory is the tightest that the system puts on this process."""

import math
import sys
from types import SimpleNamespace

import psutil
import pytest

from nbmlp.training import capacity
from nbmlp.training.capacity import memory_limit
from tests.estimators.cases import make, problem

MACHINE, LIMIT = 2**36, 2**29
UNLIMITED_V1 = 2**63 - 4096

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")


@pytest.fixture
def fake_system(tmp_path, monkeypatch):
    """Give a function that sets /proc/self/cgroup, and the files below /sys/fs/cgroup."""

    def fake_system(membership, files):
        if membership is not None:
            (tmp_path / "own").write_bytes(membership.encode("latin-1") + b"\n")
        for name, limit in files.items():
            path = tmp_path / "cgroup" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{limit}\n")

    monkeypatch.setattr(capacity, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(capacity, "_CGROUP_MOUNT", tmp_path / "cgroup")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=MACHINE))
    memory_limit.cache_clear()
    yield fake_system
    memory_limit.cache_clear()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("own", "limits"),
    [
        pytest.param("", {"": LIMIT}, id="container"),
        pytest.param("docker/1f", {"": LIMIT}, id="container that sees the host's path"),
        pytest.param("a.slice/b.service", {"a.slice/b.service": LIMIT}, id="systemd"),
        pytest.param("job/step/task", {"job": LIMIT, "job/step/task": None}, id="slurm"),
        pytest.param("a/b/c", {"a": 2 * LIMIT, "a/b": LIMIT, "a/b/c": 3 * LIMIT}, id="tightest"),
        pytest.param("a/b", {"a/b": LIMIT, "a/sibling": 1, "a/b/child": 1}, id="others' limits"),
        pytest.param("a/b", {"a": LIMIT, "a/b": ""}, id="unreadable limit"),
        pytest.param("a:b c", {"a:b c": LIMIT}, id="colon", marks=linux_only),
    ],
)
def test_a_limit_on_any_enclosing_cgroup_counts(fake_system, version, own, limits):
    if version == 1:
        membership = f"5:cpu,cpuacct:/elsewhere\n4:memory:/{own}\n1:name=systemd:/\n0::/"
        pattern, unlimited = "memory/{}/memory.limit_in_bytes", UNLIMITED_V1
    else:
        membership = f"1:name=systemd:/elsewhere\n0::/{own}"
        pattern, unlimited = "./{}/memory.max", "max"
    limits = {"elsewhere": 1, **limits}
    files = {pattern.format(group): unlimited if n is None else n for group, n in limits.items()}
    fake_system(membership, files)
    assert memory_limit() == LIMIT


@pytest.mark.parametrize("name", ["memory.max", "memory/memory.limit_in_bytes"])
@pytest.mark.parametrize("membership", [None, "", "nonsense", "0::/\xff\n4:memory:/\xff"])
def test_a_containers_limit_counts_whatever_proc_says(fake_system, membership, name):
    fake_system(membership, {name: LIMIT})
    assert memory_limit() == LIMIT


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        pytest.param(None, {}, id="no cgroups"),
        pytest.param("0::/a", {"a/memory.max": "max"}, id="unlimited"),
        pytest.param("0::/a", {"a/memory.max": 2 * MACHINE}, id="generous"),
        pytest.param("0::/../a", {"memory.max": "max", "../a/memory.max": 1}, id="out of sight"),
    ],
)
def test_the_machine_is_the_limit_otherwise(fake_system, membership, files):
    fake_system(membership, files)
    assert memory_limit() == MACHINE


def test_a_system_that_hides_its_memory_has_no_limit(fake_system, monkeypatch):
    def without_proc():
        raise FileNotFoundError("/proc/meminfo")

    monkeypatch.setattr(psutil, "virtual_memory", without_proc)
    assert memory_limit() == math.inf


def test_a_fit_beyond_a_jobs_limit_is_refused(fake_system):
    fake_system("0::/job/step", {"job/memory.max": LIMIT})
    with pytest.raises(MemoryError, match=r"limit here is 0\.5 GiB"):
        make(hidden_layer_sizes=(6000, 6000)).fit(*problem())


def test_this_system_has_a_guard():
    assert 2**26 < memory_limit() < 2**50
    with pytest.raises(MemoryError, match="limit here is"):
        make(hidden_layer_sizes=(10**7, 10**7)).fit(*problem())
