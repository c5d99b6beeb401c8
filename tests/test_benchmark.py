import argparse
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from nbmlp import DeviceError, benchmark, registry
from nbmlp.backends.cpu.target import host
from nbmlp.benchmark import command, timing
from nbmlp.benchmark.contestants import fit_nbmlp, fit_scikit_learn, missing_from_scikit_learn
from nbmlp.benchmark.files import DataFiles
from nbmlp.benchmark.job import DTYPES, Job, Shape
from nbmlp.benchmark.table import format_race
from nbmlp.benchmark.timing import Race, run_race, start_workers
from nbmlp.benchmark.worker import ContestantError, Fit

TINY = Shape((5, 4, 3), batch_size=8, steps_per_epoch=3, epochs=2)
QUICK = "--layers 5,4,3 --batch-size 8 --steps-per-epoch 3 --epochs 2 --repeats 1"


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(timing, "PAUSE_SECONDS", 0)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Make a contestant from the body of its function."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(name, body):
        source = "import os\ndef fit(job, X, y):\n" + textwrap.indent(body, "    ")
        (tmp_path / f"stand_in_{name}.py").write_text(source)
        return f"stand_in_{name}:fit"

    return write


class FakeWorker:
    def __init__(self, name, log, fail_at=None):
        self.name, self.log, self.fail_at = name, log, fail_at

    def fit(self, job):
        self.log.append((self.name, job.shape.epochs))
        if len(self.log) == self.fail_at:
            raise ContestantError("broken")
        return Fit(seconds=len(self.log), cpu_seconds=0, loss=0)


def run_command(options, quick=QUICK):
    parser = argparse.ArgumentParser()
    benchmark.add_arguments(parser)
    try:
        return benchmark.run(parser.parse_args(f"{quick} {options}".split()))
    except SystemExit as stop:
        return stop.code


@pytest.mark.parametrize("dtype", DTYPES)
def test_data_have_every_class_and_the_jobs_dtype(dtype):
    X, y = Job(Shape((2, 24), 8, 3, 1), dtype).make_data()
    assert (X.shape, X.dtype) == ((24, 2), dtype)
    assert set(y) == set(range(24))


@pytest.mark.parametrize(("n_targets", "shape"), [(1, (24,)), (3, (24, 3))])
def test_regression_targets_are_positive_and_in_the_jobs_dtype(n_targets, shape):
    _, y = Job(Shape((5, n_targets), 8, 3, 1), "float32", "regression").make_data()
    assert (y.shape, y.dtype) == (shape, np.float32)
    assert (y > 0).all()


@pytest.mark.parametrize("layers", [(1, 2), (54, 256, 7), (4096, 4096, 4096, 1000)])
@pytest.mark.parametrize("batch_size", [1, 200, 50_000])
def test_chosen_length_has_several_epochs_and_modest_data(layers, batch_size):
    shape = Shape.sized_for_timing(layers, batch_size)
    assert shape.epochs >= 3
    assert layers[-1] <= shape.n_samples <= max(batch_size, 20_000)


def test_scikit_learn_keeps_the_parts_it_has_and_defaults_the_rest():
    def losses(**parts):
        job = Job(TINY, parts=parts)
        return fit_scikit_learn(job, *job.make_data())

    assert losses(activation="snake", dropout=0.1, regularizers={"l1": 1.0}) == losses()
    assert losses(loss="log_loss") == losses()
    assert losses(activation="tanh") != losses()
    job = Job(TINY, parts={"activation": "tanh", "loss": "poisson"})
    assert missing_from_scikit_learn(job) == {"loss": "poisson"}


def test_contestants_take_turns_after_an_untimed_epoch():
    log = []
    race = run_race(Job(TINY), {name: FakeWorker(name, log) for name in "ab"}, repeats=2)
    assert log == [("a", 1), ("b", 1), ("a", 2), ("b", 2), ("a", 2), ("b", 2)]
    assert [fit.seconds for fit in race.fits["b"]] == [4, 6]


@pytest.mark.parametrize(("failing", "fail_at", "finishers"), [("a", 3, []), ("b", 4, ["a"])])
def test_a_failed_peer_drops_out_and_a_failed_reference_ends_the_race(failing, fail_at, finishers):
    log = []
    race = run_race(Job(TINY), {name: FakeWorker(name, log, fail_at) for name in "ab"}, repeats=2)
    assert race.failures == {failing: "broken"}
    assert list(race.fits) == finishers


def test_a_slow_contestant_is_timed_once():
    workers = {name: FakeWorker(name, []) for name in "ab"}
    race = run_race(Job(TINY), workers, repeats=3, timed_once=["b"])
    assert {name: len(fits) for name, fits in race.fits.items()} == {"a": 3, "b": 1}


def test_table_gives_median_spread_loss_and_ratio():
    fits = {"a": [6e-6] * 3, "b": [12e-6, 18e-6, 30e-6]}
    race = Race(Job(TINY), "a", {name: [Fit(s, s, 0.25) for s in fits[name]] for name in fits})
    assert format_race(race).splitlines()[-1].split() == ["b", "3.0", "100%", "0.25000", "3.00x"]


def test_worker_is_a_separate_process_with_limited_threads(stand_in, monkeypatch):
    monkeypatch.setenv("OPENBLAS_L2_SIZE", "512")
    body = (
        "from threadpoolctl import threadpool_info\n"
        "print('noise', flush=True)\n"
        "assert not {'OPENBLAS_CORETYPE', 'OPENBLAS_L2_SIZE'} & set(os.environ)\n"
        "assert os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] == 'false'\n"
        "assert all(pool['num_threads'] == 1 for pool in threadpool_info())\n"
        "return [0, os.getpid()]"
    )
    with start_workers({"a": stand_in("a", body)}, threads=1) as workers:
        first, second = (workers["a"].fit(Job(TINY)).loss for _ in range(2))
    assert first == second != os.getpid()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("os._exit(7)", "its process died with exit status 7"),
        ("raise EOFError('two\\nlines')", "EOFError: two lines"),
        ("return [0]", "it ran 1 epochs of 2"),
    ],
)
def test_worker_reports_a_failure_and_recovers(stand_in, body, message):
    contestant = stand_in("a", f"if job.dtype == 'float64':\n    return [2, 1]\n{body}")
    with start_workers({"a": contestant}, threads=1) as workers:
        with pytest.raises(ContestantError, match=message):
            workers["a"].fit(Job(TINY, "float32"))
        assert workers["a"].fit(Job(TINY, "float64")).loss == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--layers 54", "such as 54,256,7"),
        ("--layers 54,0,7", "positive whole number"),
        ("--layers 54,1", "number of classes"),
        ("--layers 54,25", "number of classes"),
        ("--repeats 0", "positive whole number"),
        ("--regularizer l1", "NAME=VALUE"),
        ("--device gpu", "'cpu', 'cuda'"),
        ("--precision tf32", "needs --device cuda"),
        ("--device cuda --precision tf32 --dtype float64", "and float32"),
        ("--threads 100000", "there are only"),
    ],
)
def test_bad_option_is_explained(capsys, options, message):
    assert run_command(options) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_import_adds_no_heavy_library():
    code = (
        "import sys, nbmlp; before = set(sys.modules); import nbmlp.benchmark;"
        "assert not (set(sys.modules) - before) & {'numba', 'sklearn', 'tqdm', 'matplotlib'}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "options", ["--activation tanh", "--task regression --loss poisson --layers 5,4,1"]
)
def test_command_trains_the_same_model_in_both_libraries(capsys, options):
    assert run_command(f"--dtype float64 {options}") == 0
    ours, theirs = re.findall(r"(\S+) +\S+x$", capsys.readouterr().out, re.MULTILINE)
    assert float(ours) == pytest.approx(float(theirs), rel=1e-4)


def test_command_says_what_scikit_learn_lacks(capsys):
    assert run_command("--dropout 0.1 --regularizer l1=1e-5") == 0
    lacking = "scikit-learn does not have dropout=0.1, regularizers={'l1': 1e-05}"
    assert lacking in capsys.readouterr().out


def test_command_reports_an_unknown_plugin_in_one_line(capfd):
    assert run_command("--activation rellu") == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert "rellu" in line


X_OWN, Y_OWN = np.arange(100.0).reshape(20, 5) / 100, np.arange(20) // 7
OWN = "--data X.npy y.npy --batch-size 8 --epochs 2 --repeats 1"


@pytest.fixture
def own_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("X.npy", X_OWN)
    np.save("y.npy", np.array(["a", "b", "c"])[Y_OWN])
    return DataFiles(Path("X.npy"), Path("y.npy"))


@pytest.fixture
def no_timing(monkeypatch):
    monkeypatch.setattr(command, "_race_with_progress", Mock(side_effect=AssertionError))


def test_a_jobs_rows_are_spread_over_its_files(own_files):
    np.save("X.npy", np.asfortranarray(X_OWN, ">f8"))
    X, y = Job(Shape((5, 3), 2, 2, 1), files=own_files).make_data()
    np.testing.assert_array_equal(X, X_OWN[::5].astype("f"), strict=True)
    assert X.flags.c_contiguous
    assert y.tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize(
    ("y", "options", "layers", "n_samples"),
    [
        (Y_OWN[:, None] * 2.0, "", (5, 100, 3), 20),
        (Y_OWN > 0, "--layers 5,4,4,2 --batch-size 8", (5, 4, 4, 2), 16),
        (Y_OWN / 3, "--task regression", (5, 100, 1), 20),
        (X_OWN, "--task regression --batch-size 4 --steps-per-epoch 2", (5, 100, 5), 8),
    ],
)
def test_own_data_set_the_shape(own_files, y, options, layers, n_samples):
    np.save("y.npy", y)
    benchmark.add_arguments(parser := argparse.ArgumentParser())
    shape = command._chosen_job(parser.parse_args(f"--data X.npy y.npy {options}".split())).shape
    assert (shape.layers, shape.n_samples, shape.epochs) == (layers, n_samples, 200)


def test_command_times_own_data_and_saves_the_results(own_files):
    matplotlib = pytest.importorskip("matplotlib")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert run_command("--dtype float64 --json out.json --plot out.svg", OWN) == 0
    record = json.loads(Path("out.json").read_text())
    job = Job(Shape((5, 100, 3), 8, 2, 2), "float64", files=own_files)
    losses = [entry["fits"][0]["loss"] for entry in record["contestants"].values()]
    assert losses == pytest.approx(2 * [fit_scikit_learn(job, *job.make_data())[-1]])
    assert record["data"] == ["X.npy", "y.npy"]
    assert record["machine"]["instruction_set"] == host().instruction_set.name
    assert host().instruction_set.name in Path("out.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("X.npy", b"", "", "X.npy is not a .npy file"),
        ("X.npy", b"1,2,3\n4,5,6\n", "", "X.npy is not a .npy file"),
        ("X.npy", X_OWN.astype(object), "", "X.npy is not a .npy file of numbers"),
        ("X.npy", X_OWN[:0], "", "X.npy is empty"),
        ("X.npy", X_OWN[0], "", "X.npy must be a matrix of real numbers"),
        ("X.npy", X_OWN * 1j, "", "X.npy must be a matrix of real numbers"),
        ("X.npy", X_OWN * np.nan, "", "X.npy holds NaN"),
        ("X.npy", X_OWN * 1e300, "", "too large for float32"),
        ("y.npy", Y_OWN[1:], "", "y.npy must have 20 rows"),
        ("y.npy", np.array(1), "", "y.npy must have 20 rows"),
        ("y.npy", Y_OWN / 3, "", "Add --task regression"),
        ("y.npy", Y_OWN * np.nan, "", "y.npy holds NaN"),
        ("y.npy", Y_OWN * 0, "", "two or more classes"),
        ("y.npy", np.eye(3)[Y_OWN], "", "one label for each row"),
        ("y.npy", Y_OWN.astype(str), "--task regression", "y.npy must hold real numbers"),
        ("y.npy", Y_OWN, "--data absent.npy y.npy", "absent.npy cannot be read"),
        ("y.npy", Y_OWN, "--layers 54,9,7", "these data need --layers 5,9,3"),
        ("y.npy", Y_OWN, "--steps-per-epoch 3", "needs 24 rows, but X.npy has 20"),
        ("y.npy", Y_OWN, "--json absent/out.json", "a folder that exists"),
        ("y.npy", Y_OWN, "--json .", "must name a file"),
        ("y.npy", Y_OWN, "--plot out.txt", "must end in .png"),
    ],
)
def test_bad_file_is_explained(own_files, no_timing, capsys, name, content, options, message):
    if isinstance(content, bytes):
        Path(name).write_bytes(content)
    else:
        np.save(name, content)
    assert run_command(options, OWN) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_plot_without_matplotlib_is_refused_before_the_timing(no_timing, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert run_command("--plot out.png") == 2
    assert "pip install 'nbmlp[plot]'" in capsys.readouterr().err


def documented_examples():
    root = Path(__file__).parents[1]
    pages = [root / "README.md", *sorted(root.glob("docs/*.md"))]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    return re.findall(r"nbmlp benchmark (--[^`\n]+)", text)


@pytest.mark.parametrize("options", documented_examples())
def test_documented_example_needs_no_extra_or_plugin(own_files, monkeypatch, options):
    for name in "benchmarks", "jax", "matplotlib", "pandas", "torch":
        monkeypatch.setitem(sys.modules, name, None)
    words = set(re.split("[ =]", options))
    assert all(e.package == "nbmlp" for e in registry.catalogue().entries if e.name in words)
    assert run_command(options, "--batch-size 8 --steps-per-epoch 2 --epochs 1 --repeats 1") == 0


def test_cuda_job_reaches_the_estimator(monkeypatch):
    monkeypatch.setattr("nbmlp.MLPClassifier", estimator := Mock())
    fit_nbmlp(Job(TINY, device="cuda:1", precision="tf32"), None, None)
    assert estimator.call_args.kwargs.items() >= {"device": "cuda:1", "precision": "tf32"}.items()


def test_cuda_command_without_a_gpu_gives_one_line(monkeypatch, capsys):
    monkeypatch.setattr("nbmlp.benchmark.options.get_device", Mock(side_effect=DeviceError("none")))
    assert run_command("--device cuda") == 1
    assert capsys.readouterr() == ("", "error: none\n")


def test_cuda_command_says_where_each_library_ran(monkeypatch, capsys, stand_in):
    monkeypatch.setattr("nbmlp.benchmark.options.get_device", lambda _: SimpleNamespace(name="G1"))
    monkeypatch.setitem(
        command.CONTESTANTS, "nbmlp", stand_in("a", "return [1] * job.shape.epochs")
    )
    assert run_command("--device cuda --precision bfloat16") == 0
    output = capsys.readouterr().out
    assert "nbmlp ran on G1, transfers included. scikit-learn ran on the CPU." in output
    assert "nbmlp's precision: bfloat16" in output


@pytest.mark.gpu
def test_cuda_command_trains_scikit_learns_model(capsys):
    assert run_command("--device cuda --dtype float64") == 0
    ours, theirs = re.findall(r"(\S+) +\S+x$", capsys.readouterr().out, re.MULTILINE)
    assert float(ours) == pytest.approx(float(theirs), rel=1e-4)
