"""The jobs on real data, here with tiny made-up files."""

import gzip
import json

import numpy as np
import pytest

from benchmarks import command, real
from benchmarks.real import REAL_JOBS, RealJob
from benchmarks.report import Report
from nbmlp.benchmark import timing

TABLE = RealJob("table.csv", 8, (4,), batch_size=4, epochs=2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(real, "_DEBIAN_IMAGES", tmp_path / "absent")
    monkeypatch.setattr(timing, "PAUSE_SECONDS", 0)
    return tmp_path


@pytest.fixture
def table(folder, monkeypatch):
    pytest.importorskip("pandas")
    (folder / "table.csv").write_text("colour,size,target\n" + "red,1,no\n,5,yes\n" * 4)
    monkeypatch.setitem(REAL_JOBS, "small", TABLE)


def test_every_batch_is_full():
    assert all(job.n_samples % job.batch_size == 0 for job in REAL_JOBS.values())


def test_numbers_are_standardised_and_categories_one_hot(folder, table):
    X, y = TABLE.read(folder)
    np.testing.assert_array_equal(X, np.array([[-1, 1, 0], [1, 0, 1]])[y])


def test_images_are_the_first_rows_over_255(folder):
    (images := folder / "fashion-mnist").mkdir()
    pixels = bytes(16) + bytes([255] * 784 + [51] * 784 + [0] * 784)
    (images / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(pixels))
    (images / "train-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + bytes([7, 2, 4])))
    X, y = REAL_JOBS["mnist"]._replace(n_samples=2).read(folder)
    np.testing.assert_array_equal(X, np.repeat([[1], [0.2]], 784, axis=1))
    assert y.tolist() == [7, 2]


def test_suite_runs_the_jobs_that_have_data_and_names_the_rest(folder, table, capsys):
    options = ["--only=real", "--peers=scikit-learn", "--repeats=1"]
    assert command.main([f"--data={folder}", f"--output={folder}", *options]) == 0
    record = json.loads((folder / "results.json").read_text())
    assert record["races"] == record["startup_seconds"] == record["case_seconds"] == {}
    assert list(record["real_geometric_means"]) == ["float32", "float64"]
    race = record["real_races"]["float64"]["small"]
    ours, theirs = (entry["fits"][0]["loss"] for entry in race["contestants"].values())
    assert (race["layers"], ours) == ([3, 4, 2], pytest.approx(theirs))
    assert len(record["skipped"]) == len(REAL_JOBS) - 1
    assert "Skipping real one_hot (not found: " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "n_real", "n_shapes"),
    [
        ("", 7, 6),
        ("--only real", 7, 0),
        ("--only synthetic", 0, 6),
        ("--jobs wide", 1, 0),
        ("--shapes deep", 0, 1),
        ("--jobs wide deep --shapes deep", 2, 1),
    ],
)
def test_options_choose_the_jobs_and_shapes(folder, options, n_real, n_shapes):
    words = [f"--data={folder}", "--dtypes=float32", *options.split()]
    arguments, report = command._make_parser().parse_args(words), Report(1, 1)
    assert command._real_jobs(report, arguments, folder) == []
    assert (len(report.skipped), len(command._chosen_jobs(arguments))) == (n_real, n_shapes)


def test_a_table_that_is_too_short_is_a_failure(folder, table):
    (folder / "table.csv").write_text("size,target\n1,no\n")
    arguments = command._make_parser().parse_args([f"--data={folder}", "--jobs=small"])
    assert command._real_jobs(report := Report(1, 1), arguments, folder) == []
    assert report.failures[0].startswith("real small failed on ")
