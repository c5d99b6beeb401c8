"""Each lesson in docs/examples shows what docs/examples.md says that it does."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

EXAMPLES = Path(__file__).parent.parent / "docs" / "examples"
LESSONS = sorted({path.stem for path in EXAMPLES.glob("*.py")} - {"quickstart"})

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def run(lesson):
    figure = Figure()
    results = runpy.run_path(str(EXAMPLES / f"{lesson}.py"))["run"](figure)
    assert figure.axes
    assert all(axes.has_data() for axes in figure.axes)
    return results


def test_xor_needs_a_hidden_layer():
    predictions = run("xor")
    assert_allclose(predictions["linear"], 0.5, atol=1e-3)
    assert_array_equal(predictions["2 units, assigned"], [0, 1, 1, 0])
    assert_allclose(predictions["16 units, trained"], [0, 1, 1, 0], atol=0.01)


@pytest.fixture(scope="module")
def distributions():
    return run("output_distributions")


@pytest.mark.parametrize(
    ("loss", "found", "other"),
    [("squared_error", "mean", "median"), ("absolute_error", "median", "mean")],
)
def test_a_loss_finds_its_own_statistic(distributions, loss, found, other):
    assert distributions[f"{loss} from the {found}"] < 0.08
    assert distributions[f"{loss} from the {other}"] > 0.2


def test_gaussian_recovers_noise_that_depends_on_x(distributions):
    assert distributions["gaussian's relative error in std"] < 0.06


def test_a_mixture_recovers_every_branch(distributions):
    shares = [distributions[f"draws near {branch}"] for branch in (-1, 0, 1)]
    assert_allclose(shares, [0.25, 0.5, 0.25], atol=0.1)
    assert sum(shares) > 0.95


def test_squared_error_stalls_where_cross_entropy_recovers():
    curves = run("saturation")
    assert curves["brier"][0] == curves["log_loss"][0] < 1e-3
    assert curves["brier"][0] < curves["brier"][-1] < 1e-3
    assert curves["log_loss"][-1] > 0.95


@pytest.fixture(scope="module")
def capacity():
    return run("width_and_depth")


def test_error_falls_with_width(capacity):
    errors = np.array([capacity[f"sine error, width {width}"] for width in (2, 8, 32, 128)])
    assert np.all(errors[1:] < 0.8 * errors[:-1])
    assert errors[-1] < errors[0] / 10


def test_depth_makes_a_sawtooth_that_as_many_units_in_one_layer_cannot(capacity):
    assert capacity["sawtooth error, deep"] < 1e-12
    assert capacity["sawtooth error, shallow"] > 0.2
    assert capacity["turns, deep"] == 31
    assert capacity["turns, shallow"] <= 10


def test_averaged_sgd_stays_under_its_bound():
    results = run("averaged_sgd")
    for excess, bound in results.values():
        assert np.all((excess > 0) & (excess < bound / 2))
        assert excess[-1] < excess[0] / 5
    # The bound says something: the loss after the first epoch would break it by the last.
    excess, bound = results[0.01]
    assert excess[0] > 3 * bound[-1]
    # The last weights of such large steps would meet the bound too, but not come this close.
    assert results[0.3][0][-1] < 0.005


@pytest.fixture(scope="module")
def robustness():
    return run("robustness")


def test_adversarial_training_raises_accuracy_under_attack(robustness):
    plain, adversarial = robustness["plain"], robustness["adversarial"]
    assert min(plain[0], adversarial[0]) > 0.95
    assert np.all(adversarial[1:] > plain[1:] + 0.04)
    assert adversarial[2] > plain[2] + 0.2  # at the epsilon that it trained with


def test_sam_lowers_the_top_eigenvalue(robustness):
    sharpness = robustness["sharpness"]
    assert np.all(sharpness[1:] < 0.85 * sharpness[:-1])
    assert 0 < sharpness[-1] < sharpness[0] / 2


@pytest.mark.parametrize("lesson", LESSONS)
def test_the_page_shows_each_lesson(lesson):
    page = (EXAMPLES.parent / "examples.md").read_text()
    assert f"(examples/{lesson}.py)" in page
    assert f"(examples/{lesson}.png)" in page


def test_a_script_prints_its_numbers_and_saves_its_picture(python, tmp_path):
    assert "[0. 1. 1. 0.]" in python("-W", "error", EXAMPLES / "xor.py", cwd=tmp_path)
    assert (tmp_path / "xor.png").read_bytes().startswith(b"\x89PNG")
