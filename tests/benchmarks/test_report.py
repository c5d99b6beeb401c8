import json
from pathlib import Path

import pytest

from benchmarks.report import Report
from benchmarks.shapes import GPU_SHAPES, SHAPES
from nbmlp.backends.cpu.target import host
from nbmlp.benchmark.files import DataFiles
from nbmlp.benchmark.job import Job
from nbmlp.benchmark.timing import Race
from nbmlp.benchmark.worker import Fit


@pytest.fixture
def report():
    def race(shape, seconds, failures):
        fits = {name: [Fit(time, time, 0.5)] for name, time in seconds.items()}
        return Race(Job(SHAPES[shape]), "nbmlp", fits, failures)

    report = Report(threads=1, repeats=1)
    report.add("small", race("small", {"nbmlp": 1, "scikit-learn": 8, "jax": 3}, {}))
    report.add("deep", race("deep", {"nbmlp": 2, "scikit-learn": 4}, {"jax": "died"}))
    report.add("wide", race("wide", {}, {"nbmlp": "died"}))
    report.startup = {"scikit-learn": [2.0], "nbmlp, warm cache": [3.0]}
    return report


def test_text_has_ratios_geometric_means_and_startup(report):
    lines = [" ".join(line.split()) for line in report.to_text().splitlines()]
    assert "scikit-learn 8.00x 2.00x 4.00x" in lines
    assert "jax 3.00x failed 3.00x" in lines
    assert "nbmlp, warm cache 3.00 - 1.50x" in lines


def test_json_has_measurements_failures_and_versions(report):
    record = json.loads(report.to_json())
    assert record["races"]["float32"]["deep"]["contestants"]["scikit-learn"]["ratio"] == 2
    assert record["geometric_means"]["float32"] == pytest.approx({"scikit-learn": 4, "jax": 3})
    assert len(record["failures"]) == 2
    assert "scikit-learn" in record["machine"]["versions"]


def test_plot_is_saved_despite_failures(report, tmp_path):
    pytest.importorskip("matplotlib")
    from benchmarks.plot import save_plot

    save_plot(report, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def mixed_report(report):
    job = Job(SHAPES["small"], files=DataFiles(Path("X.npy"), Path("y.npy")))
    for name, seconds in {"small": 4, "one_hot": 9}.items():
        fits = {"nbmlp": [Fit(1, 1, 0.5)], "jax": [Fit(seconds, seconds, 0.5)]}
        report.add(name, Race(job, "nbmlp", fits))
    return report


def test_real_jobs_have_their_own_table_and_mean(mixed_report):
    text, record = mixed_report.to_text(), json.loads(mixed_report.to_json())
    lines = {" ".join(line.split()) for line in text.splitlines()}
    assert {"jax 4.00x 9.00x 6.00x", "jax 3.00x failed 3.00x"} <= lines
    assert record["real_geometric_means"]["float32"] == pytest.approx({"jax": 6})
    assert record["geometric_means"]["float32"]["jax"] == pytest.approx(3)
    assert host().instruction_set.name in text


def test_plot_shows_the_real_jobs_and_the_instruction_set(mixed_report, tmp_path):
    matplotlib = pytest.importorskip("matplotlib")
    from benchmarks.plot import save_plot

    with matplotlib.rc_context({"svg.fonttype": "none"}):
        save_plot(mixed_report, tmp_path / "plot.svg")
    text = (tmp_path / "plot.svg").read_text(encoding="utf-8")
    for words in "real jobs", "one_hot", "synthetic shapes", host().instruction_set.name:
        assert words in text


@pytest.fixture
def gpu_report():
    report = Report(threads=1, repeats=1, gpu="G1", timed_once=["pytorch"])
    for label, seconds in {
        "small": (1, 2, 50, 4),
        "deep": (1, 9, 50, 8),
        "large/bfloat16": (2, 3, 10, 4),
    }.items():
        name, _, precision = label.partition("/")
        job = Job(GPU_SHAPES[name], device="cuda", precision=precision or "full")
        times = zip(["nbmlp", "jax", "pytorch", "pytorch-graph"], seconds, strict=True)
        report.add(label, Race(job, "nbmlp", {who: [Fit(s, s, 0.5)] for who, s in times}))
    return report


def test_cuda_text_averages_the_best_peer_over_the_full_precision_shapes(gpu_report):
    lines = [" ".join(line.split()) for line in gpu_report.to_text().splitlines()]
    assert "best peer 2.00x 8.00x 1.50x 4.00x" in lines
    assert "The geometric mean covers small, deep." in lines


def test_cuda_json_names_the_gpu_and_each_best_peer(gpu_report):
    record = json.loads(gpu_report.to_json())
    races = record["races"]["float32"].values()
    assert record["gpu"] == "G1"
    assert record["geometric_means"]["float32"]["best peer"] == pytest.approx(4)
    assert [(race["best_peer"], race["precision"]) for race in races] == [
        ("jax", "full"),
        ("pytorch-graph", "full"),
        ("jax", "bfloat16"),
    ]


def test_cuda_plot_names_the_gpu(gpu_report, tmp_path):
    matplotlib = pytest.importorskip("matplotlib")
    from benchmarks.plot import save_plot

    with matplotlib.rc_context({"svg.fonttype": "none"}):
        save_plot(gpu_report, tmp_path / "plot.svg")
    assert "Whole fits on G1" in (tmp_path / "plot.svg").read_text(encoding="utf-8")
