import json
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from benchmarks import command, startup
from benchmarks.peers import PEERS, Peer
from benchmarks.report import Report
from benchmarks.shapes import SHAPES
from nbmlp import DeviceError
from nbmlp.benchmark import timing
from nbmlp.benchmark.worker import ContestantError

QUICK = "--shapes 5,4,3:8 --dtypes float32 --steps-per-epoch 3 --epochs 2 --repeats 1 --no-startup"


@pytest.fixture
def run_suite(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "PAUSE_SECONDS", 0)

    def run(options):
        status = command.main([*f"{QUICK} {options}".split(), "--output", str(tmp_path)])
        return status, json.loads((tmp_path / "results.json").read_text())

    return run


def test_suite_times_installed_peers_and_names_the_rest(run_suite, monkeypatch, capsys):
    monkeypatch.setitem(PEERS, "jax", Peer("absent:fit", ("not_a_real_package",)))
    monkeypatch.setattr(command, "find_spec", lambda name: None)
    status, record = run_suite("--peers scikit-learn jax")
    assert status == 0
    assert list(record["races"]["float32"]["5,4,3:8"]["contestants"]) == ["nbmlp", "scikit-learn"]
    output = capsys.readouterr().out
    assert "Skipping jax (not installed: not_a_real_package)" in output
    assert "Skipping the plot (not installed: matplotlib)" in output


def test_suite_reports_a_broken_peer(run_suite, monkeypatch, capsys):
    monkeypatch.setitem(PEERS, "jax", Peer("not_a_real_package:fit"))
    status, record = run_suite("--peers jax")
    assert status == 1
    assert "error: jax failed on 5,4,3:8 in float32: ModuleNotFound" in capsys.readouterr().err
    assert list(record["races"]["float32"]["5,4,3:8"]["contestants"]) == ["nbmlp"]


def test_startup_runs_every_case_and_leaves_the_users_cache_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("NBMLP_CACHE_DIR", str(tmp_path / "cache"))
    seconds = startup.time_startup(threads=1, repeats=1)
    assert {name: len(times) for name, times in seconds.items()} == dict.fromkeys(
        startup.MODULES, 1
    )
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--shapes huge", "expected small, default"),
        ("--shapes 5,4,3:", "positive whole number"),
        ("--shapes 5,4,1", "number of classes"),
        ("--shapes large", "expected small, default"),
        ("--device cuda:x", "'cpu', 'cuda'"),
        ("--precisions tf32", "needs --device cuda"),
        ("--only real", "--only real leaves out --shapes"),
        ("--device cuda --activation tanh", "for the CPU only"),
        ("--peers keras", "invalid choice"),
    ],
)
def test_bad_option_is_explained(run_suite, capsys, options, message):
    with pytest.raises(SystemExit, match="2"):
        run_suite(options)
    assert message in capsys.readouterr().err.splitlines()[-1]


def chosen_jobs(options):
    return command._chosen_jobs(command._make_parser().parse_args(options.split()))


def test_default_jobs_are_every_shape_in_both_dtypes():
    assert [(name, job.shape) for name, job in chosen_jobs("")] == 2 * list(SHAPES.items())


def test_a_peer_without_the_activation_is_skipped(run_suite):
    status, record = run_suite("--activation gelu --peers scikit-learn")
    assert (status, record["skipped"]) == (0, ["scikit-learn (is not timed with gelu)"])
    assert chosen_jobs("--activation gelu")[0][1].parts == {"activation": "gelu"}


def test_cuda_jobs_are_long_and_have_their_shapes_precision():
    jobs = dict(chosen_jobs("--device cuda:1"))
    assert list(jobs) == [*list(SHAPES)[:5], "wide/tf32", "large/tf32", "large/bfloat16"]
    assert [job.precision for job in jobs.values()] == 5 * ["full"] + ["tf32", "tf32", "bfloat16"]
    assert [job.shape.steps for job in jobs.values()] == 6 * [10_000] + 2 * [500]
    assert {(job.dtype, job.gpu) for job in jobs.values()} == {("float32", 1)}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--shapes wide --precisions full bfloat16", ["wide", "wide/bfloat16"]),
        ("--shapes wide --dtypes float64", ["wide"]),
        ("--shapes 54,512,7:128", ["54,512,7:128"]),
    ],
)
def test_cuda_jobs_follow_the_options(options, expected):
    jobs = dict(chosen_jobs(f"--device cuda {options}"))
    assert list(jobs) == expected
    assert all(job.shape.steps >= 10_000 for job in jobs.values())


def test_cuda_suite_without_a_gpu_gives_one_line(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("nbmlp.benchmark.options.get_device", Mock(side_effect=DeviceError("none")))
    assert command.main(["--device", "cuda", "--output", str(tmp_path / "results")]) == 1
    assert capsys.readouterr() == ("", "error: none\n")
    assert not (tmp_path / "results").exists()


def test_cuda_suite_skips_peers_that_cannot_use_the_gpu(run_suite, monkeypatch, capsys, tmp_path):
    (tmp_path / "stand_ins.py").write_text(
        "from nbmlp import DeviceError\n"
        "def able(job, X, y): return [job.gpu] * job.shape.epochs\n"
        "def unable(job, X, y): raise DeviceError('built for the CPU')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("nbmlp.benchmark.options.get_device", lambda _: SimpleNamespace(name="G1"))
    monkeypatch.setitem(command.CONTESTANTS, "nbmlp", "stand_ins:able")
    monkeypatch.setitem(PEERS, "jax", Peer("stand_ins:unable"))
    monkeypatch.setitem(PEERS, "pytorch", Peer("stand_ins:able", slow_on_gpu=True))
    status, record = run_suite("--device cuda:1 --repeats 2 --peers scikit-learn jax pytorch")
    assert (status, record["gpu"]) == (0, "G1")
    assert record["skipped"] == ["scikit-learn (does not run on cuda:1)", "jax (built for the CPU)"]
    assert "Skipping jax (built for the CPU)" in capsys.readouterr().out
    contestants = record["races"]["float32"]["5,4,3:8"]["contestants"]
    losses = {name: [fit["loss"] for fit in entry["fits"]] for name, entry in contestants.items()}
    assert losses == {"nbmlp": [1, 1], "pytorch": [1]}


def test_cuda_suite_reports_a_broken_peer_instead_of_skipping_it():
    report, workers = Report(1, 1), {"jax": Mock(fit=Mock(side_effect=ContestantError("broken")))}
    assert command._able_workers(report, workers, "cuda") == workers
    assert not report.skipped
