"""The benchmarks of tables and of many models."""

import json
from contextlib import closing
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

from benchmarks import many
from benchmarks.tables import command, messy
from benchmarks.tables.data import Table, read_tables
from benchmarks.tables.messes import MESSES
from benchmarks.tables.report import Result, ratios_of
from nbmlp.benchmark.job import Job, Shape
from nbmlp.benchmark.timing import Race
from nbmlp.benchmark.worker import Fit, Worker
from tests.tabular.tables import QUICK, regressor


@pytest.fixture
def folder(tmp_path):
    x = np.random.default_rng(0).normal(size=80)
    frame = pd.DataFrame({"x": x, "name": np.where(x > 0, "a", None)})
    frame.assign(target=(x > 0) * 1).to_csv(tmp_path / "classes.csv.gz", index=False)
    frame.assign(target=2 * x).to_csv(tmp_path / "quantity.csv", index=False)
    frame.assign(target_0=x, target_1=x).to_csv(tmp_path / "several.csv", index=False)
    return tmp_path


def test_tables_with_one_target_are_found_with_their_tasks(folder):
    found = {table.name: table.is_regression for table in read_tables(folder, (), ())}
    assert found == {"classes": False, "quantity": True}
    assert [t.is_regression for t in read_tables(folder, ["classes"], ["classes"])] == [True]


@pytest.mark.parametrize(("n_rows", "sizes"), [(100, [75, 25]), (50_000, [10_000, 20_000])])
def test_a_split_has_its_limits_and_no_row_twice(n_rows, sizes):
    parts = Table("", pd.DataFrame(index=range(n_rows)), pd.Series(range(n_rows)), True).split(0)
    assert [len(part.X) for part in parts] == sizes
    assert not set(parts[0].y) & set(parts[1].y)


def test_a_ratio_compares_only_the_splits_that_both_have():
    results = [Result(t, s, "nbmlp", 0.1, None, 1.0 + s) for t in "ab" for s in (0, 1)]
    results += [Result("a", 0, "peer", 0.2, None, 4.0), Result("a", 1, "peer", 0.6, None, None)]
    results += [Result("b", 0, "peer", 0.1, None, 4.0)]
    found = [
        ratios_of(results, "ab", "peer", measure) for measure in ("error", "log_loss", "seconds")
    ]
    assert found == [pytest.approx([0.25, 1]), [], pytest.approx([0.25, 0.25])]


def test_a_run_saves_its_scores_and_reuses_errors_but_no_times(folder, capsys):
    earlier = folder / "earlier.json"
    earlier.write_text(json.dumps({"results": [Result("classes", 0, "peer", 1, 1, 9)._asdict()]}))
    places = [f"--data={folder}", f"--output={folder}", f"--reuse={earlier}"]
    assert command.main(["--contestants=nbmlp", "--splits=0", *places]) == 0
    peer, *ours = json.loads((folder / "tables.json").read_text())["results"]
    assert peer["seconds"] is None
    assert [result["error"] < 0.2 for result in ours] == [True, True]
    assert all(result["size"] and result["row_seconds"] for result in ours)
    assert "peer, all tables" in capsys.readouterr().out


def test_every_way_of_training_many_models_reaches_the_same_loss():
    job = Job(Shape((5, 8, 3), batch_size=8, steps_per_epoch=4, epochs=2), n_models=3)
    together = many.fit_together(job, *job.make_data())
    assert together == many.fit_in_turn(job, *job.make_data())
    if find_spec("jax") and find_spec("optax"):
        with closing(Worker("benchmarks.peers.jax_scan:fit_together", threads=1)) as worker:
            assert worker.fit(job).loss == pytest.approx(together[-1], rel=2e-5)


def test_later_steps_leave_out_the_first_epoch():
    job = Job(Shape((2, 2), batch_size=2, steps_per_epoch=100, epochs=5))
    whole = Race(job, "fit_many", {"fit_many": [Fit(1.004, 1, 0)], "jax": [Fit(1.0, 1, 0)]})
    first_epoch = Race(job.warm_up(), "fit_many", {"fit_many": [Fit(1.0, 1, 0)]})
    assert many.format_later_steps(whole, first_epoch).endswith("us/step: fit_many 10.0")


def test_the_command_for_many_models_prints_the_loops_ratio(capsys):
    arguments = "--shapes 4,4,2 --models 2 --epochs 1 --steps-per-epoch 2 --repeats 1"
    assert many.main(arguments.split()) == 0
    assert "time / fit_many" in capsys.readouterr().out


@pytest.mark.parametrize("name", MESSES)
def test_each_mess_changes_a_table_that_can_still_be_read(name):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=120), "town": rng.choice(["Leeds", "York"], 120)})
    clean = Table("", X, 2 * X["x"], True).split(0)
    training, test = MESSES[name](*clean, rng)
    assert not all(
        a.X.equals(b.X) and a.y.equals(b.y) for a, b in [(training, clean[0]), (test, clean[1])]
    )
    assert test.y.equals(clean[1].y)
    model = regressor(loss="absolute_error", member_params=QUICK | {"max_iter": 40})
    assert model.fit(training.X, training.y).score(test.X, test.y) > 0.7


def test_the_messy_command_reports_the_clean_error_beside_the_messy_one(folder, capsys):
    arguments = ["--data", folder, "--output", folder, "--tables", "quantity", "--messes", "units"]
    assert messy.main(list(map(str, arguments))) == 0
    (result,) = json.loads((folder / "messy.json").read_text())
    assert result["messy"] == pytest.approx(result["clean"], rel=0.05)
    assert "over clean" in capsys.readouterr().out
