"""One step of each regularizer and architecture, alone and in pairs, against plain NumPy.

The reference differentiates numerically. It shares only the random draws with nbmlp.
"""

import numpy as np
import pytest

from nbmlp import MLPRegressor, Random

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(6, 3)), rng.normal(size=(6, 2))
WEIGHT = np.array([1, 2, 0, 0.5, 1, 3])[:, None]
MASK = rng.random((3, 3)) < 0.6
RATE = 0.1

FEATURES = {
    "dropout": {"dropout": [0.2, 0.4]},
    "input_dropout": {"regularizers": {"input_dropout": 0.3}},
    "gaussian_noise": {"regularizers": {"gaussian_noise": 0.3}},
    "mixup": {"regularizers": {"mixup": 2.0}},
    "adversarial": {"regularizers": {"adversarial": {"epsilon": 0.2, "steps": 3}}},
    "sam": {"regularizers": {"sam": 0.2}},
    "clipping": {"max_grad_norm": 0.1},
    "weight_decay": {"regularizers": {"weight_decay": 0.5}},
    "max_norm": {"regularizers": {"max_norm": 0.7}},
    "batch": {"normalization": "batch"},
    "layer": {"normalization": "layer"},
    "skip": {"skip_connections": True},
    "mask": {"connectivity": [MASK, None, None]},
}


def slope(function, point):
    """Central differences, of fourth order."""

    def along(step):
        near, far = (function(point + k * step) - function(point - k * step) for k in (1, 2))
        return (8 * near - far) / 12e-4

    return np.reshape(
        [along(1e-4 * e.reshape(point.shape)) for e in np.eye(point.size)], point.shape
    )


class Reference:
    def __init__(self, features, draws):
        self.has, x, y, weight = features.__contains__, X, Y, WEIGHT
        if self.has("mixup"):
            proportion, partner = draws.beta(2.0, 2.0), draws.permutation(6)
            own, other = proportion * weight, (1 - proportion) * weight[partner]
            weight = own + other
            share = np.divide(own, weight, out=np.ones((6, 1)), where=weight > 0)
            x, y = (share * v + (1 - share) * v[partner] for v in (x, y))
        if self.has("gaussian_noise"):
            x = x + draws.normal(0, 0.3, x.shape)
        if self.has("input_dropout"):
            x = x * (draws.uniform(size=x.shape) >= 0.3) / 0.7
        self.x, self.y, self.shares = x, y, weight / WEIGHT.sum()
        self.kept = [
            (draws.uniform(size=(6, width)) >= rate) / (1 - rate) if self.has("dropout") else 1
            for width, rate in [(3, 0.2), (4, 0.4)]
        ]

    def objective(self, p, h):
        for i in range(2):
            z = h @ p[f"W{i}"] + p[f"b{i}"]
            if self.has("batch") or self.has("layer"):
                z = z - self.mean(z)
                z = z / np.sqrt(self.mean(z**2) + 1e-5) * p[f"scale{i}"] + p[f"shift{i}"]
            below = (h @ p["P"] if i else h) if self.has("skip") else 0
            h = np.tanh(z) * self.kept[i] + below
        squares = sum(np.sum(W**2) for name, W in p.items() if name[0] in "WP")
        errors = h @ p["W2"] + p["b2"] - self.y
        return 0.5 * np.sum(self.shares * errors**2) + 0.5 * 0.3 * squares / WEIGHT.sum()

    def mean(self, z):
        return np.sum(self.shares * z, axis=0) if self.has("batch") else z.mean(1, keepdims=True)

    def gradient(self, p):
        x = self.x
        for _ in range(3 * self.has("adversarial")):
            direction = np.sign(slope(lambda x: self.objective(p, x), x).round(9))
            x = np.clip(x + 0.2 * 2.5 / 3 * direction, self.x - 0.2, self.x + 0.2)
        g = {k: slope(lambda v, k=k: self.objective(p | {k: v}, x), p[k]) for k in p}
        return g | {"W0": g["W0"] * MASK} if self.has("mask") else g

    def step(self, p):
        def norm(g):
            return np.sqrt(sum(np.sum(v**2) for v in g.values()))

        g = self.gradient(p)
        if self.has("sam"):
            g = self.gradient({k: p[k] + 0.2 * g[k] / norm(g) for k in p})
        scale = min(1, 0.1 / (norm(g) + 1e-6)) if self.has("clipping") else 1
        new = {k: p[k] - RATE * scale * g[k] for k in p}
        for k in (k for k in p if k[0] in "WP"):
            new[k] -= RATE * 0.5 * p[k] * self.has("weight_decay")
            if self.has("max_norm"):
                new[k] /= np.maximum(1, np.linalg.norm(new[k], axis=0) / 0.7)
        return new


def parameters(model):
    learned = model.learned_params_
    lists = {"W": model.coefs_, "b": model.intercepts_}
    lists |= {key: learned.get(f"normalization__{key}", []) for key in ("scale", "shift")}
    found = {f"{key}{i}": value for key, values in lists.items() for i, value in enumerate(values)}
    return found | dict(zip("P", learned.get("skip_connections__weights", []), strict=False))


def model_with(features, **params):
    for name in reversed(features):  # the order of the dict must not matter
        regularizers = params.get("regularizers", {}) | FEATURES[name].get("regularizers", {})
        params |= FEATURES[name] | {"regularizers": regularizers}
    params |= {"solver": "sgd", "momentum": 0, "alpha": 0.3, "shuffle": False, "random_state": 0}
    return MLPRegressor(
        hidden_layer_sizes=(3, 4), activation="tanh", learning_rate_init=RATE, **params
    )


# Each feature alone, beside its neighbour, and beside one further off: all pairs take minutes.
NAMES = list(FEATURES)
PAIRS = [(a, NAMES[(i + gap) % len(NAMES)]) for i, a in enumerate(NAMES) for gap in (1, 5)]
CASES = [(name,) for name in NAMES] + [pair for pair in PAIRS if set(pair) != {"batch", "layer"}]


@pytest.mark.parametrize("features", CASES, ids="+".join)
def test_one_step(features):
    model = model_with(features).partial_fit(X, Y, WEIGHT[:, 0])
    before, draws = parameters(model), Random(seed=model._model.progress["seed"], step=1)
    expected = Reference(features, draws).step(before)
    after = parameters(model.partial_fit(X, Y, WEIGHT[:, 0]))
    for name, value in expected.items():
        np.testing.assert_allclose(after[name], value, atol=1e-7, err_msg=name)


EVERYTHING = [name for name in NAMES if name != "layer"]


def test_everything_at_once_ignores_rows_without_weight():
    other_X, other_Y = X + 5 * (WEIGHT == 0), Y - 5 * (WEIGHT == 0)
    first, second = (
        model_with(EVERYTHING, max_iter=2).fit(*data, WEIGHT[:, 0])
        for data in [(X, Y), (other_X, other_Y)]
    )
    np.testing.assert_allclose(first.predict(X), second.predict(X), atol=1e-9)
    np.testing.assert_array_equal(first.predict(X)[:2], first.predict(X[:2]))
    assert not first.coefs_[0][~MASK].any()


@pytest.mark.parametrize(
    "features", [("mixup", "batch", "sam"), ("adversarial", "skip", "max_norm")], ids="+".join
)
def test_cuda_takes_the_same_step(gpu, features):
    on_cpu, on_gpu = (
        model_with(features, device=device, dtype="float64").partial_fit(X, Y, WEIGHT[:, 0])
        for device in ("cpu", "cuda")
    )
    for ours, theirs in zip(*(parameters(m).values() for m in (on_gpu, on_cpu)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)
