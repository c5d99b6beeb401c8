import json
from dataclasses import replace

import pytest

from benchmarks.features import command, contestant
from benchmarks.features.entries import ENTRIES, Entry, plain
from benchmarks.features.pairs import run_pairs
from benchmarks.peers import PEERS, Peer
from nbmlp import Activation, Loss, Optimizer, Regularizer
from nbmlp.benchmark.job import Shape
from nbmlp.benchmark.worker import Fit, Worker
from nbmlp.registry import catalogue

# Two equal widths, so that one skip connection has a projection and one has none.
TINY = Shape((6, 5, 5, 3), batch_size=8, steps_per_epoch=5, epochs=3)
QUICK = "--shapes 6,5,3:8 --epochs 2 --steps-per-epoch 3 --pairs 2 --repeats 1 --threads 1"


@pytest.fixture(scope="module")
def twin():
    # In a worker, because the twin changes settings of the whole process.
    if PEERS["pytorch"].missing_packages():
        pytest.skip("pytorch is not installed")
    worker = Worker(command.CONTESTANTS["pytorch"], threads=1)
    yield worker
    worker.close()


def losses(twin, name, shape):
    job = ENTRIES[name].job(shape, "float64")
    # The libraries place Adam's epsilon differently, which would hide a small feature's effect.
    job = replace(job, parts=job.parts | {"epsilon": 1e-15})
    return twin.fit(job).loss, contestant.fit(job, *job.make_data())[-1]


def test_every_built_in_part_has_an_entry():
    parameters = {Activation: "activation", Loss: "loss", Regularizer: "regularizers"}
    parameters[Optimizer] = "solver"
    for kind, name, package, _ in catalogue().entries:
        if package == "nbmlp":
            given = ENTRIES[name].parts[parameters[kind]]
            assert (list(given) if kind is Regularizer else [given]) == [name]


@pytest.mark.parametrize("name", [name for name, e in ENTRIES.items() if not e.is_random])
def test_twin_gives_nbmlps_loss(twin, name):
    theirs, ours = losses(twin, name, TINY)
    assert theirs == pytest.approx(ours, rel=1e-8)


@pytest.mark.parametrize("name", ["brier", "focal", "label_smoothing", "hessian_product"])
def test_twin_gives_nbmlps_loss_for_two_classes(twin, name):
    theirs, ours = losses(twin, name, replace(TINY, layers=(6, 5, 5, 2)))
    assert theirs == pytest.approx(ours, rel=1e-8)


@pytest.mark.parametrize("name", [name for name, e in ENTRIES.items() if e.is_random])
def test_random_twin_is_perturbed_and_near_nbmlps_loss(twin, name):
    theirs, ours = losses(twin, name, TINY)
    assert theirs == pytest.approx(ours, rel=0.2)
    assert theirs != pytest.approx(twin.fit(plain(ENTRIES[name].job(TINY, "float64"))).loss)


def test_pairs_cancel_a_drifting_speed():
    class Slowing:
        seconds = 1.0

        def fit(self, job):
            self.seconds *= 1.1
            return Fit(self.seconds * (2 if job.parts else 1), 0.0, 0.0)

    pairs = run_pairs(ENTRIES["tanh"].job(TINY, "float32"), Slowing(), n_pairs=6)
    assert pairs.ratio() == pytest.approx(2, rel=0.01)


def run(folder, *names):
    status = command.main([*QUICK.split(), "--output", str(folder), "--only", *names])
    return status, json.loads((folder / "features.json").read_text())


@pytest.mark.usefixtures("twin")
def test_command_reports_both_measures(tmp_path, capsys):
    status, record = run(tmp_path, "elementwise", "hessian_product")
    assert status == 0
    for measure in ("against_plain", "against_pytorch"):
        assert list(record[measure]["6,5,3:8"]) == ["elementwise", "hessian_product"]
    assert capsys.readouterr().out.count("\n  elementwise ") == 2


def test_command_outlives_a_failure_and_names_a_missing_pytorch(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(PEERS, "pytorch", Peer("", ("no_such_package",)))
    monkeypatch.setitem(ENTRIES, "broken", Entry({"activation": "no_such_unit"}))
    status, record = run(tmp_path, "broken", "relu")
    printed = capsys.readouterr()
    assert status == 1
    assert "Skipping pytorch (not installed: no_such_package)" in printed.out
    assert "nbmlp failed on broken" in printed.err
    assert list(record["against_plain"]["6,5,3:8"]) == ["relu"]
    assert record["against_pytorch"] == {}
