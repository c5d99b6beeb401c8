"""Quantiles, standard deviations, draws and densities, and `scale_target` in each of them."""

import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nbmlp import Learnable, Loss, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (300, 2))
Y = X + RNG.normal(size=(300, 2)) @ [[0.5, 0.4], [0, 0.3]]
y, WEIGHTS, LEVELS = Y[:, 0], RNG.integers(0, 4, 300), [0.9, 0.1, 0.5]
FULL = Loss("gaussian", covariance="full")
DENSITIES = pytest.mark.parametrize("loss", ["gaussian", FULL, "gaussian_mixture"], ids=str)


def make(loss, **params):
    return MLPRegressor(loss, (), **{"max_iter": 5, "random_state": 0} | params)


@DENSITIES
@pytest.mark.parametrize("target", [y, Y], ids=["one", "two"])
def test_draws_agree_with_the_mean_the_std_and_the_quantiles(loss, target):
    model = make(loss, scale_target=True).fit(X, 3 * target + 7)
    draws, (mean, std) = model.sample(X[:4], 40_000, 0), model.predict(X[:4], return_std=True)
    quantiles = model.predict(X[:4], quantiles=LEVELS)
    assert mean.shape == std.shape == draws.shape[:-1] == quantiles.shape[:-1] == target[:4].shape
    assert_allclose((draws.mean(axis=-1) - mean) / std, 0, atol=0.02)
    assert_allclose(draws.std(axis=-1), std, rtol=0.02)
    assert abs((draws[..., None] < quantiles[..., None, :]).mean(axis=-2) - LEVELS).max() < 0.01
    assert_array_equal(model.sample(X, 2, random_state=1), model.sample(X, 2, random_state=1))


@pytest.mark.parametrize("loss", ["gaussian", "gaussian_mixture"])
def test_the_density_integrates_to_each_quantiles_level(loss):
    model = make(loss, scale_target=True).fit(X, 3 * y + 7)
    for level, end in zip(LEVELS, model.predict(X[:1], quantiles=LEVELS)[0], strict=True):
        grid = np.linspace(-40, end, 4001)
        density = np.exp(model.log_density(X[[0] * len(grid)], grid))
        assert integrate.simpson(density, x=grid) == pytest.approx(level)


@DENSITIES
def test_the_log_density_is_what_training_maximises(loss):
    model = make(loss, alpha=0, batch_size=len(X)).fit(X, Y)
    assert -model.log_density(X, Y).mean() == pytest.approx(model.partial_fit(X, Y).loss_)


def test_a_full_covariance_is_recovered():
    model = make(FULL, solver="lbfgs", max_iter=100).fit(X, Y)
    draws = model.sample([[0, 0]], 20_000, random_state=0)[0]
    assert_allclose(np.cov(draws), [[0.25, 0.2], [0.2, 0.25]], atol=0.04)
    expected = stats.multivariate_normal(draws.mean(axis=1), np.cov(draws)).logpdf(draws.T[:5])
    assert_allclose(model.log_density(np.zeros((5, 2)), draws.T[:5]), expected, atol=0.1)


@pytest.mark.parametrize("target", [y, Y], ids=["one", "two"])
def test_quantiles_cover_their_share_and_never_cross(target):
    model = make("quantile", solver="lbfgs", max_iter=100).fit(X, target)
    quantiles = model.predict(X, quantiles=LEVELS)
    assert abs((target[..., None] < quantiles).mean(axis=0) - LEVELS).max() < 0.02
    assert_allclose(model.predict(X), quantiles[..., 2], atol=1e-12)
    assert np.diff(model.predict(1e4 * X, quantiles=sorted(LEVELS))).min() >= 0


@pytest.mark.parametrize(("levels", "shares"), [([0.8], [1]), ([0.4, 0.8], [0.75, 0.25])])
def test_predict_comes_as_near_to_the_median_as_the_levels_allow(levels, shares):
    model = make(Loss("quantile", quantiles=levels)).fit(X, y)
    assert_allclose(model.predict(X), model.predict(X, quantiles=levels) @ shares)


@pytest.mark.parametrize("routing", [False, True])
def test_outputs_pass_through_a_pipeline(routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(StandardScaler(), make("gaussian")).fit(X, y)
        quantiles = pipeline.predict(X, quantiles=LEVELS)
        mean, std = pipeline.predict(X, return_std=True)
    assert_allclose(quantiles, stats.norm(mean[:, None], std[:, None]).ppf(LEVELS))


@pytest.mark.parametrize("loss", ["gaussian", "quantile"])
def test_later_parameters_do_not_change_predictions(loss):
    model = make(loss, scale_target=True).fit(X, Y)
    expected = model.predict(X, quantiles=LEVELS)
    model.set_params(loss="gaussian", loss__min_variance=9.0, scale_target=False)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X, quantiles=LEVELS), expected)


def test_a_plugin_may_return_a_scipy_distribution_of_a_learned_setting():
    def laplace(y, z, *, log_scale=Learnable(0.0)):  # noqa: B008
        return abs(y - z) * np.exp(-log_scale) + log_scale

    loss = Loss(laplace, distribution=lambda z, *, log_scale: stats.laplace(z, np.exp(log_scale)))
    model = make(loss, scale_target=True).fit(X, Y)
    scale = np.exp(model.learned_params_["loss__log_scale"][0]) * Y.std(axis=0)
    expected = stats.laplace(model.predict(X), scale)
    assert_allclose(model.predict(X, return_std=True)[1], expected.std())
    assert_allclose(model.predict(X, quantiles=[0.2])[..., 0], expected.ppf(0.2))
    assert_allclose(model.log_density(X, Y), expected.logpdf(Y).sum(axis=1))
    assert model.sample(X, 3).shape == (*Y.shape, 3)


@pytest.mark.parametrize(
    ("loss", "ask", "message"),
    [
        ("squared_error", lambda m: m.predict(X, quantiles=[0.5]), "'squared_error'.*quantiles"),
        ("quantile", lambda m: m.predict(X, return_std=True), "'quantile'.*return_std"),
        ("quantile", lambda m: m.sample(X), "'quantile'.*sample"),
        ("quantile", lambda m: m.log_density(X, y), "'quantile'.*log_density"),
        ("quantile", lambda m: m.predict(X, quantiles=[0.3]), r"\[0.1, 0.5, 0.9\].*0.3"),
        ("gaussian", lambda m: m.predict(X, quantiles=[0.5], return_std=True), "not both"),
        ("gaussian", lambda m: m.predict(X, quantiles=[0.5, 1]), "between 0 and 1"),
        ("gaussian", lambda m: m.predict(X, quantiles=[]), "a list"),
        ("gaussian", lambda m: m.predict(X, quantiles=0.5), "a list"),
        ("gaussian", lambda m: m.sample(X, 0), "n_draws"),
        ("gaussian", lambda m: m.log_density(X, y[:1]), "300 rows"),
        ("gaussian", lambda m: m.log_density(X, Y), "1 targets"),
        ("gaussian", lambda m: m.log_density(X, y * np.nan), "NaN"),
    ],
)
def test_bad_requests_are_refused(loss, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(make(loss).fit(X, y))


def test_an_unfitted_model_says_so():
    with pytest.raises(NotFittedError):
        make("gaussian").sample(X)


def test_scaling_is_the_same_as_standardizing_by_hand():
    target, params = Y * [1e3, 1e-3] + 5, {"early_stopping": True}
    scaler = StandardScaler().fit(target, sample_weight=WEIGHTS)
    model = make("squared_error", scale_target=True, **params).fit(X, target, WEIGHTS)
    by_hand = make("squared_error", **params).fit(X, scaler.transform(target), WEIGHTS)
    assert_allclose(model.predict(X), scaler.inverse_transform(by_hand.predict(X)))
    assert_allclose(model.validation_scores_, by_hand.validation_scores_)


def test_validation_scores_are_those_of_the_unscaled_targets():
    target, held_out = 50 * Y + 9, np.random.RandomState(0)
    model = make("squared_error", scale_target=True, early_stopping=True).fit(X, target)
    held_out.set_state(model._model.progress["split"])
    rows = held_out.permutation(len(X))[:30]
    assert model.best_validation_score_ == pytest.approx(model.score(X[rows], target[rows]))


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_a_log_link_is_scaled_but_not_centred(loss):
    small, large = (make(loss, scale_target=True).fit(X, k * np.exp(y)) for k in (1, 1e6))
    assert large.target_offset_ == 0
    assert_allclose(large.predict(X), 1e6 * small.predict(X))


def test_scaling_comes_before_rounding_to_float32():
    params = {"scale_target": True, "dtype": "float32"}
    near, far = (make("squared_error", **params).fit(X, y + offset) for offset in (0, 1e9))
    assert_allclose(far.coefs_[0], near.coefs_[0], rtol=1e-4)
    for _ in range(3):  # the last in an open session
        assert_allclose(far.predict(X) - 1e9, near.predict(X), atol=1e-4)


def test_every_output_of_a_float32_model_has_the_precision_of_y():
    single, target = X.astype(np.float32), y + 1.7e9
    near, far = (make("gaussian", scale_target=True).fit(single, v) for v in (y, target))
    for output in [
        lambda model: model.predict(single),
        lambda model: model.predict(single, return_std=True)[0],
        lambda model: model.predict(single, quantiles=[0.1]),
        lambda model: model.sample(single, random_state=0),
    ]:
        assert_allclose(output(far) - 1.7e9, output(near), atol=1e-2)


def test_constant_huge_and_weightless_targets_are_scaled_safely():
    target = np.column_stack([np.full(len(y), 0.1), np.where(WEIGHTS, 1e200 * y, 1e205)])
    model = make("squared_error", scale_target=True).fit(X, target, WEIGHTS)
    assert_allclose(model.target_scale_, [1, 1e200 * y.repeat(WEIGHTS).std()])


def test_the_first_fit_fixes_the_units_until_a_refit():
    model = make("squared_error", scale_target=True).partial_fit(X, y)
    model.partial_fit(X, 9 * y).set_params(warm_start=True).fit(X, y + 9)
    assert_allclose([*model.target_offset_, *model.target_scale_], [y.mean(), y.std()])
    assert not hasattr(
        model.set_params(warm_start=False, scale_target=False).fit(X, y), "target_scale_"
    )


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
@pytest.mark.parametrize("size", [1, 16])
def test_a_first_batch_of_one_row_does_not_fix_the_units(loss, size):
    target = 1e4 * np.exp(y / 4)
    target[0] *= 1e-4
    model = make(loss, scale_target=True, batch_size="auto").partial_fit(X[:1], target[:1])
    for start in range(1, 100, size):
        model.partial_fit(X[start : start + size], target[start : start + size])
    expected = target.mean() if loss == "poisson" else target.std()
    assert 0.4 < model.target_scale_[0] / expected < 2.5
    assert "_first_targets" not in vars(model)


def test_a_target_that_has_not_varied_gets_its_units_when_it_does():
    model, flat = make("squared_error", scale_target=True), Y * [1, 0]
    for factor in 1, 9, 9, 9:
        model.partial_fit(X, factor * flat)
    model = pickle.loads(pickle.dumps(model)).partial_fit(X, 1e4 * Y)
    assert model.target_scale_[0] == pytest.approx(Y[:, 0].std())
    assert model.target_scale_[1] == pytest.approx(1e4 * Y[:, 1].std(), rel=0.2)


def test_repeating_a_small_batch_leaves_its_units():
    params = {"scale_target": True, "batch_size": "auto", "max_iter": 6}
    model = make("squared_error", **params)
    for _ in range(6):
        model.partial_fit(X[:9], y[:9])
    assert (model.predict(X) == make("squared_error", **params).fit(X[:9], y[:9]).predict(X)).all()


def test_a_refit_forgets_the_first_batches():
    model = make("squared_error", scale_target=True, batch_size=1, max_iter=1)
    model.partial_fit(X[:1], y[:1]).fit(X[:9], y[:9]).partial_fit(X, 1e4 * y)
    assert model.target_scale_[0] == pytest.approx(y[:9].std())


@pytest.mark.parametrize(
    ("params", "target", "message"),
    [
        ({"scale_target": False}, Y, "fitted with scale_target=True"),
        ({"loss": "poisson"}, abs(Y), "scale_target has centred y.*'poisson'"),
        ({}, y, "layer sizes"),
    ],
)
def test_further_training_cannot_change_the_units(params, target, message):
    model = make("squared_error", scale_target=True).fit(X, Y)
    with pytest.raises(ValueError, match=message):
        model.set_params(**params).partial_fit(X, target)


@pytest.mark.parametrize("extras", [{"link": np.exp}, {"target_scaling": "none"}])
def test_a_loss_must_allow_scaling(extras):
    with pytest.raises(ValueError, match=r"scale_target=True cannot.*'squared_error'"):
        make(Loss("squared_error", **extras), scale_target=True).fit(X, y)
