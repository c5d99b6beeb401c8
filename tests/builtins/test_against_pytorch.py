"""Whole training runs beside the same model in PyTorch, in float64."""

import numpy as np
import pytest

from nbmlp import Activation, MLPRegressor

torch = pytest.importorskip("torch")
nn = torch.nn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(24, 3))
y = np.sin(2 * X[:, :2])
RATE, WIDTH = 0.1, 6


def ours(**params):
    """Return a model's starting layers, and the model after two epochs of three batches."""
    common = {"hidden_layer_sizes": WIDTH, "solver": "sgd", "momentum": 0, "alpha": 0}
    common |= {"batch_size": 8, "shuffle": False, "max_iter": 2, "random_state": 0}
    start = MLPRegressor(**common | params, learning_rate_init=1e-300).fit(X, y)
    layers = [nn.Linear(*W.shape, dtype=torch.float64) for W in start.coefs_]
    for layer, W, b in zip(layers, start.coefs_, start.intercepts_, strict=True):
        layer.weight.data, layer.bias.data = torch.tensor(W.T.copy()), torch.tensor(b)
    return layers, MLPRegressor(**common | params, learning_rate_init=RATE).fit(X, y)


def assert_same_training(model, network, optimizer=None, after_backward=None, scheduler=None):
    optimizer = optimizer or torch.optim.SGD(network.double().parameters(), RATE)
    for x, target in 2 * list(zip(torch.tensor(X).split(8), torch.tensor(y).split(8), strict=True)):
        optimizer.zero_grad()
        (0.5 * (network(x) - target) ** 2).sum(1).mean().backward()
        if after_backward:
            after_backward()
        optimizer.step()
        if scheduler:
            scheduler.step()
    expected = network.eval()(torch.tensor(X)).detach().numpy()
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-7)


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.mark.parametrize(
    ("activation", "module"),
    [
        ("abs", Formula(torch.abs)),
        ("cos", Formula(torch.cos)),
        ("elu", nn.ELU()),
        ("gelu", nn.GELU()),
        (Activation("gelu", approximate="tanh"), nn.GELU("tanh")),
        ("hard_tanh", nn.Hardtanh()),
        ("leaky_relu", nn.LeakyReLU()),
        (Activation("maxout", pieces=3), Formula(lambda z: z.view(-1, 3, WIDTH).amax(1))),
        ("mish", nn.Mish()),
        ("prelu", nn.PReLU(WIDTH)),
        ("selu", nn.SELU()),
        ("sigmoid", nn.Sigmoid()),
        ("silu", nn.SiLU()),
        ("softmax", nn.Softmax(1)),
        (Activation("softplus", beta=2), nn.Softplus(2)),
        ("swiglu", Formula(lambda z: nn.functional.silu(z[:, :WIDTH]) * z[:, WIDTH:])),
    ],
    ids=str,
)
def test_activations(activation, module):
    (first, last), model = ours(activation=activation)
    assert_same_training(model, nn.Sequential(first, module, last))


@pytest.mark.parametrize(
    ("kind", "module"),
    [
        # This predicts with the statistics of all of X, which are the ones that `fit` measures.
        ("batch", nn.BatchNorm1d(WIDTH, track_running_stats=False)),
        ("layer", nn.LayerNorm(WIDTH)),
    ],
    ids=["batch", "layer"],
)
def test_normalization(kind, module):
    (first, last), model = ours(normalization=kind)
    assert_same_training(model, nn.Sequential(first, module, nn.ReLU(), last))


def test_weight_decay_is_adamws():
    (first, last), model = ours(
        solver="adam", epsilon=1e-300, activation="tanh", regularizers={"weight_decay": 0.3}
    )
    groups = [
        {"params": [first.weight, last.weight]},
        {"params": [first.bias, last.bias], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, RATE, eps=1e-300, weight_decay=0.3)
    assert_same_training(model, nn.Sequential(first, nn.Tanh(), last), optimizer)


def test_clipping_with_a_cosine_schedule():
    (first, last), model = ours(max_grad_norm=0.5, learning_rate="cosine")
    network = nn.Sequential(first, nn.ReLU(), last)
    optimizer = torch.optim.SGD(network.parameters(), RATE)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6)
    assert_same_training(
        model,
        network,
        optimizer,
        lambda: nn.utils.clip_grad_norm_(network.parameters(), 0.5),
        scheduler,
    )
