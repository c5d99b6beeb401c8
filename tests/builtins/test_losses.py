"""Each loss's values, gradients, starting bias and refusals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance

from nbmlp import Loss, MLPClassifier, MLPRegressor, registry, testing
from nbmlp.backends.cpu import library

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

N = 12
RNG = np.random.default_rng(0)
Y, POSITIVE = RNG.normal(size=(N, 3)), RNG.gamma(2, size=(N, 3))
LABELS = {
    "binary": np.arange(N) % 3 == 0,
    "multiclass": np.array([0] * 7 + [1] * 3 + [2] * 2),
    "multilabel": (Y > 0.3).astype(int),
}
WEIGHTS = RNG.uniform(0.2, 3, N)
FULL = Loss("gaussian", covariance="full")


def estimator(loss, **params):
    is_classifier = registry.bind(Loss, loss).part.task == "classification"
    kind = MLPClassifier if is_classifier else MLPRegressor
    return kind(loss=loss, **{"hidden_layer_sizes": (), "random_state": 0} | params)


def encoded(y):
    return np.eye(3)[y] if y is LABELS["multiclass"] else y.reshape(N, -1).astype(float)


def in_numpy(loss, y, z, multiclass=False):
    bound = registry.bind(Loss, loss)
    with np.errstate(all="ignore"):
        values = bound.call(bound.part.function, y, z, multiclass=multiclass)
    return values.reshape(len(y), -1).sum(axis=1)


def compiled(loss, y):
    """Return raw outputs, and the total loss and gradient that a step of SGD finds for them."""
    model = estimator(loss, solver="sgd", momentum=0, alpha=0, learning_rate_init=1.0, max_iter=1)
    model.fit(np.eye(N), y)
    z = np.random.default_rng(1).normal(size=model.coefs_[0].shape)
    model.coefs_, model.intercepts_ = [z.copy()], [np.zeros(z.shape[1])]
    model.partial_fit(np.eye(N), y)
    return z, N * model.loss_, N * (z - model.coefs_[0])


def assert_matches(torch, reference, loss, y):
    z, value, gradient = compiled(loss, y)
    z = torch.tensor(z, requires_grad=True)
    expected = reference(torch.tensor(encoded(y)), z).sum()
    expected.backward()
    assert value == pytest.approx(expected.item(), rel=1e-11)
    assert_allclose(gradient, z.grad, rtol=1e-9, atol=1e-11)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_robust_losses_match_pytorch(torch):
    F = torch.nn.functional
    assert_matches(torch, lambda y, z: F.l1_loss(z, y, reduction="sum"), "absolute_error", Y)
    assert_matches(torch, lambda y, z: F.huber_loss(z, y, "sum", 0.7), Loss("huber", delta=0.7), Y)


def test_gaussian_matches_pytorch(torch):
    def reference(y, z):
        variance = z[:, 3:].exp() + 0.1
        return torch.nn.GaussianNLLLoss(full=True, reduction="sum")(z[:, :3], y, variance)

    assert_matches(torch, reference, Loss("gaussian", min_variance=0.1), Y)


def test_a_full_covariance_matches_pytorch(torch):
    def reference(y, z):
        whitening = torch.eye(3, dtype=z.dtype).repeat(N, 1, 1)
        whitening[:, [1, 2, 2], [0, 0, 1]] = -z[:, 6:]
        precision = whitening.mT @ (whitening / (z[:, 3:6, None].exp() + 1e-6))
        return -torch.distributions.MultivariateNormal(z[:, :3], None, precision).log_prob(y)

    assert_matches(torch, reference, FULL, Y)


def test_a_mixture_matches_pytorch(torch):
    def reference(y, z):
        D, (means, raw) = torch.distributions, z[:, 2:].reshape(N, 2, 3, 2).mT.unbind(1)
        components = D.Independent(D.Normal(means, (raw.exp() + 1e-6).sqrt()), 1)
        return -D.MixtureSameFamily(D.Categorical(logits=z[:, :2]), components).log_prob(y)

    assert_matches(torch, reference, Loss("gaussian_mixture", n_components=2), Y)


def classification_reference(torch, name, kind):
    """Write each loss for a choice among classes, of which a label's no and yes are a case."""
    F = torch.nn.functional

    def reference(y, z):
        share = 1
        if kind != "multiclass":
            y, z, share = torch.stack([1 - y, y], 1), torch.stack([0 * z, z], 1), 0.5
        if name == "label_smoothing":
            return F.cross_entropy(z, y, label_smoothing=0.1, reduction="sum")
        if name == "brier":
            return share * F.mse_loss(z.softmax(1), y, reduction="sum")
        return -y * (1 - z.softmax(1)) ** 2 * z.log_softmax(1)

    return reference


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("name", ["label_smoothing", "focal", "brier"])
def test_classification_losses_match_pytorch(torch, name, kind):
    reference = classification_reference(torch, name, kind)
    assert_matches(torch, reference, name, LABELS[kind])
    soft, z = special.softmax(POSITIVE, axis=1), 3 * Y
    expected = reference(torch.tensor(soft), torch.tensor(z)).sum().item()
    assert in_numpy(name, soft, z, kind == "multiclass").sum() == pytest.approx(expected)


@pytest.mark.parametrize("power", [None, 1, 1.3, 2, 3])
def test_deviances_match_scikit_learn(power):
    loss, power = (Loss("tweedie", power=power), power) if power else ("gamma", 2)
    y = np.where(POSITIVE < 1, 0, POSITIVE) if power < 2 else POSITIVE
    z, value, gradient = compiled(loss, y)
    expected = mean_tweedie_deviance(y.ravel(), np.exp(z).ravel(), power=power)
    assert value == pytest.approx(expected * y.size / 2)
    assert_allclose(gradient, (np.exp(z) - y) * np.exp((1 - power) * z), atol=1e-12)


@pytest.mark.parametrize("levels", [0.8, [0.9, 0.2, 0.6]])
def test_quantile_matches_scikit_learn(levels):
    z, value, _ = compiled(Loss("quantile", quantiles=levels), Y)
    steps = z.reshape(N, 3, -1).copy()
    steps[..., 1:] = np.logaddexp(steps[..., 1:], 0)
    pairs = zip(np.sort(levels, axis=None), np.moveaxis(steps.cumsum(axis=2), 2, 0), strict=True)
    assert value == pytest.approx(Y.size * sum(mean_pinball_loss(Y, q, alpha=a) for a, q in pairs))


def test_one_component_is_a_gaussian():
    z, value, _ = compiled(Loss("gaussian_mixture", n_components=1), Y[:, 0])
    expected = stats.norm(z[:, 1], np.sqrt(np.exp(z[:, 2]) + 1e-6)).logpdf(Y[:, 0])
    assert value == pytest.approx(-expected.sum())


@pytest.mark.parametrize(
    "loss",
    [FULL, Loss("tweedie", power=1), Loss("tweedie", power=3), Loss("focal", gamma=0.5)],
    ids=repr,
)
def test_other_settings_keep_the_contract(loss):
    assert testing.check_loss(loss)


def test_focal_without_focus_is_the_log_loss():
    focal, plain = (compiled(x, LABELS["multiclass"]) for x in (Loss("focal", gamma=0), "log_loss"))
    assert focal[1] == pytest.approx(plain[1])
    assert_allclose(focal[2], plain[2], atol=1e-12)


def starting_bias(loss, y, weights=WEIGHTS):
    model = estimator(loss, solver="sgd", learning_rate_init=1e-300, max_iter=1)
    return model.fit(np.zeros((len(y), 1)), y, weights).intercepts_[0]


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        *[(loss, Y) for loss in ("absolute_error", Loss("huber", delta=0.3), "quantile")],
        *[(loss, Y) for loss in ("gaussian", FULL)],
        *[(loss, POSITIVE) for loss in ("gamma", "tweedie")],
        *[(loss, y) for loss in ("label_smoothing", "focal", "brier") for y in LABELS.values()],
    ],
    ids=lambda value: str(getattr(value, "shape", value)),
)
def test_no_constant_beats_the_starting_bias(loss, y):
    def total(bias):
        z = np.tile(bias, (N, 1))
        return WEIGHTS @ in_numpy(loss, encoded(y), z, y is LABELS["multiclass"])

    bias = starting_bias(loss, y)
    changes = 1e-3 * np.vstack([np.eye(len(bias)), -np.eye(len(bias))])
    assert min(total(bias + change) for change in changes) > total(bias) - 1e-12


def test_a_mixture_starts_on_the_weighted_modes():
    y = np.r_[stats.norm.ppf(np.linspace(0.01, 0.99, 50)) + np.array([[-4], [4]])].ravel()
    bias = starting_bias(Loss("gaussian_mixture", n_components=2), y, np.repeat([1, 3], 50))
    assert_allclose(np.exp(bias[:2]), [0.25, 0.75], atol=0.01)
    assert_allclose(bias[2:], [-4, 4, 0, 0], atol=0.2)


def test_components_start_apart_even_on_constant_targets():
    assert len(set(starting_bias("gaussian_mixture", np.ones(N))[3:6])) == 3


@pytest.mark.parametrize("name", ["focal", "brier"])
def test_a_first_batch_may_lack_classes(name):
    model = estimator(name).partial_fit(Y, np.zeros(N, int), classes=[0, 1, 2])
    assert abs(model.intercepts_[0]).max() < 10


@pytest.mark.parametrize("loss", ["quantile", "tweedie", FULL, "gaussian_mixture"], ids=str)
def test_constant_targets_train_to_a_finite_loss(loss):
    model = estimator(loss, hidden_layer_sizes=8, solver="sgd", dtype="float32")
    assert np.isfinite(model.fit(Y, np.tile([0.0, 3.0], (N, 1))).loss_curve_).all()


@pytest.mark.parametrize(
    ("name", "setting", "values"),
    [
        ("huber", "delta", (0.5, 2)),
        ("tweedie", "power", (1.2, 2)),
        ("quantile", "quantiles", (0.2, 0.7)),
        ("quantile", "quantiles", ([0.1, 0.5, 0.9], [0.2, 0.3, 0.4])),
        ("gaussian", "min_variance", (1e-3, 1.0)),
        ("focal", "gamma", (1, 3)),
        ("log_loss", "label_smoothing", (0, 0.2)),
    ],
)
def test_a_new_value_of_a_setting_compiles_nothing(name, setting, values):
    y = LABELS["multiclass"] if name in ("focal", "log_loss") else POSITIVE
    first, second = (Loss(name, **{setting: value}) for value in values)
    before, kernels = compiled(first, y)[1], set(library._addresses)
    assert compiled(second, y)[1] != before
    assert set(library._addresses) == kernels


def test_label_smoothing_is_a_setting_of_the_log_loss():
    y = LABELS["multiclass"]
    setting, name = (
        compiled(Loss("log_loss", label_smoothing=0.1), y),
        compiled("label_smoothing", y),
    )
    assert_array_equal(setting[2], name[2])


@pytest.mark.parametrize(
    ("name", "setting", "values"),
    [
        ("huber", "delta", [0, -1]),
        ("tweedie", "power", [0.5, 3.5]),
        ("quantile", "quantiles", [0.0, 1, [], [0.5, 0.5], [0.1, np.nan], [[0.5]], "0.5", None]),
        ("gaussian", "covariance", ["ful", None]),
        ("gaussian", "min_variance", [0]),
        ("gaussian_mixture", "min_variance", [-1]),
        ("gaussian_mixture", "n_components", [0, 2.0, True]),
        ("focal", "gamma", [-1]),
        ("log_loss", "label_smoothing", [-0.1, 1.1]),
    ],
)
def test_settings_out_of_range_are_refused(name, setting, values):
    for value in values:
        with pytest.raises(ValueError, match=setting):
            estimator(name).set_params(**{f"loss__{setting}": value}).fit(Y, 1 + LABELS["binary"])


@pytest.mark.parametrize("scale_target", [False, True])
@pytest.mark.parametrize(
    ("loss", "bad"), [("gamma", 0.0), ("tweedie", -1.0), (Loss("tweedie", power=2), 0.0)]
)
def test_targets_out_of_range_are_refused(loss, bad, scale_target):
    with pytest.raises(ValueError, match=f"such as {bad}, are outside the range of the loss"):
        estimator(loss, scale_target=scale_target).fit(Y, np.r_[bad, POSITIVE[1:, 0]])
