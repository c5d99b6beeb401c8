"""The limit on memory is the tightest that the system puts on this process."""

import sys

import proclimits
import pytest

from nbmlp.training.capacity import memory_limit

LIMIT = 3 * 2**28


@pytest.fixture
def join_group(tmp_path, monkeypatch):
    """Give a function that seems to put this process in a cgroup, below one that has `LIMIT`."""

    def join_group(own, limited):
        root = tmp_path / "cgroup"
        (root / own).mkdir(parents=True)
        for group in (root / own, *(root / own).parents):
            if group.is_relative_to(root):
                (group / "memory.max").write_text(str(LIMIT) if group == root / limited else "max")
                (group / "memory.current").write_text("4096")
                (group / "memory.stat").write_text("inactive_file 0")
        (tmp_path / "own").write_text(f"0::/{own}\n")
        (tmp_path / "mounts").write_text(f"30 20 0:26 / {root} rw - cgroup2 cgroup2 rw\n")
        monkeypatch.setattr("proclimits._cgroup._PROC_SELF_CGROUP", tmp_path / "own")
        monkeypatch.setattr("proclimits._cgroup._PROC_SELF_MOUNTINFO", tmp_path / "mounts")
        proclimits.clear_cache()
        memory_limit.cache_clear()

    yield join_group
    proclimits.clear_cache()
    memory_limit.cache_clear()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has cgroups")
@pytest.mark.parametrize(
    ("own", "limited"),
    [
        ("", ""),
        ("system.slice/train.service", "system.slice/train.service"),
        ("slurmstepd.scope/job_7/step_0/user/task_0", "slurmstepd.scope/job_7"),
    ],
    ids=["container", "systemd", "slurm"],
)
def test_a_limit_on_any_enclosing_cgroup_counts(join_group, own, limited):
    join_group(own, limited)
    assert memory_limit() == LIMIT


def test_every_system_has_a_limit():
    assert 2**26 < memory_limit() < 2**50
