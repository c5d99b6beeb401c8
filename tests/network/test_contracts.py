"""Each thing that a part can carry, through the estimators."""

import pickle

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.base import clone

import nbmlp
from nbmlp import MLPClassifier, MLPRegressor, inspection
from tests.network import examples

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
y = np.sin(X[:, 0]) + X[:, 1]
PLAIN = {"solver": "sgd", "momentum": 0, "alpha": 0, "max_iter": 1, "random_state": 0}


def one_step(**params):
    """Return a linear model's weights and bias as a column, before and after a step at rate 1."""
    model = MLPRegressor(hidden_layer_sizes=(), learning_rate_init=1, **PLAIN | params).fit(X, y)
    model.coefs_, model.intercepts_ = [np.array([[0.3], [-0.2], [0.1]])], [np.array([0.4])]
    before = np.r_[model.coefs_[0][:, 0], model.intercepts_[0]]
    model.partial_fit(X, y)
    return before, np.r_[model.coefs_[0][:, 0], model.intercepts_[0]]


def gradient(w, inputs=X):
    design = np.c_[inputs, np.ones(len(X))]
    return design.T @ (design @ w - y) / len(X)


@pytest.mark.parametrize(("function", "pieces"), [(examples.swiglu, 2), (examples.maxout, 3)])
def test_pieces_lie_side_by_side(function, pieces):
    model = MLPRegressor(hidden_layer_sizes=5, activation=function, solver="lbfgs", random_state=0)
    assert model.fit(X, y).score(X, y) > 0.99
    assert [W.shape for W in model.coefs_] == [(3, 5 * pieces), (5, 1)]
    h = function(*np.split(X @ model.coefs_[0] + model.intercepts_[0], pieces, axis=1))
    np.testing.assert_allclose(model.predict(X), (h @ model.coefs_[1] + model.intercepts_[1])[:, 0])


@pytest.mark.parametrize(("per", "sizes"), [("unit", [5, 4]), ("layer", [1, 1])])
def test_learned_settings_train_and_can_be_edited(per, sizes):
    activation = nbmlp.Activation(examples.prelu, slope=nbmlp.Learnable(0.25, per))
    model = MLPRegressor(hidden_layer_sizes=(5, 4), activation=activation, random_state=0).fit(X, y)
    slopes = model.learned_params_["activation__slope"]
    assert [len(slope) for slope in slopes] == sizes
    assert all((slope != 0.25).all() for slope in slopes)
    for slope in slopes:
        slope[:] = 1
    np.testing.assert_allclose(model.predict(X) + model.predict(-X), 2 * model.predict(0 * X))


def test_learned_settings_are_not_penalised_and_a_number_freezes_them():
    model = MLPRegressor(hidden_layer_sizes=5, activation=examples.prelu, **PLAIN)
    light, heavy = (clone(model).set_params(alpha=alpha).fit(X, y) for alpha in (0, 100))
    np.testing.assert_array_equal(*(m.learned_params_["activation__slope"] for m in (light, heavy)))
    assert model.set_params(activation__slope=0.1).fit(X, y).learned_params_ == {}


def test_an_explicit_derivative_replaces_the_traced_one():
    model = MLPRegressor(hidden_layer_sizes=5, activation=np.sign, **PLAIN)
    stuck = clone(model).fit(X, y)
    moved = model.set_params(activation__derivative=np.ones_like).fit(X, y)
    np.testing.assert_array_equal(stuck.coefs_[1], moved.coefs_[1])
    assert (stuck.coefs_[0] != moved.coefs_[0]).all()


def test_an_initialiser_knows_its_layer_and_the_settings():
    def init(random_state, fan_in, fan_out, *, layer, gain=1.0):
        return np.full((fan_in, fan_out), gain * (layer + 1)), np.zeros(fan_out)

    activation = nbmlp.Activation(np.sin, init=init, gain=3)
    model = MLPRegressor(hidden_layer_sizes=(2, 2), activation=activation, **PLAIN)
    model.set_params(learning_rate_init=1e-300).fit(X, y)
    assert [np.unique(W).tolist() for W in model.coefs_] == [[3], [6], [9]]


def test_an_activation_can_replace_the_affine_map():
    model = MLPRegressor(hidden_layer_sizes=6, activation=examples.radial, random_state=0).fit(X, y)
    (W, V), (b, c) = model.coefs_, model.intercepts_
    distances = ((X[:, :, None] - W) ** 2).sum(axis=1) * np.exp(b)
    np.testing.assert_allclose(model.predict(X), (1 / (1 + distances) @ V + c)[:, 0])
    np.testing.assert_allclose(model.predict(sparse.csr_array(X)), model.predict(X))


def test_a_loss_with_two_outputs_per_target_predicts_in_the_shape_of_y():
    Y = 100 + rng.normal(size=(40, 2)) * [0.5, 2]
    model = MLPRegressor(examples.gaussian, (), solver="lbfgs", tol=1e-9).fit(0 * X, Y)
    np.testing.assert_allclose(model.predict(0 * X), np.tile(Y.mean(axis=0), (40, 1)), rtol=1e-4)
    scales = np.logaddexp(model.intercepts_[0][2:], 0) + 1e-3
    np.testing.assert_allclose(scales, Y.std(axis=0), rtol=1e-2)
    assert model.loss_curve_[0] < 10  # the biases began at the targets' mean


def test_a_classifier_predicts_through_its_link():
    labels = np.array(list("abcd"))[np.digitize(X[:, 0], [-0.7, 0, 0.7])]
    model = MLPClassifier(8, loss=examples.ordinal, solver="lbfgs", random_state=0).fit(X, labels)
    probabilities = model.predict_proba(X)
    assert model.coefs_[-1].shape == (8, 3)
    assert model.score(X, labels) == 1
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(np.exp(model.predict_log_proba(X)), probabilities, atol=1e-12)


def test_a_bare_loss_predicts_as_the_default_does():
    model = MLPClassifier((), loss=lambda y, z: (y - z) ** 2).fit(X, np.arange(40) % 3)
    logits = X @ model.coefs_[0] + model.intercepts_[0]
    np.testing.assert_allclose(model.predict_proba(X), special.softmax(logits, axis=1))


def test_penalties_add_up_and_spare_the_bias():
    before, after = one_step(regularizers={"l1": 0.1, "l2": 0.2}, alpha=4)
    W = before * [1, 1, 1, 0]
    expected = gradient(before) + 0.1 * np.sign(W) + 0.2 * 2 * W + 4 * W / len(X)
    np.testing.assert_allclose(before - after, expected)


def test_a_constraint_follows_the_step():
    before, after = one_step(regularizers={"cap": examples.MaxNorm(limit=0.1)})
    free = (before - gradient(before))[:3]
    np.testing.assert_allclose(after[:3], 0.1 * free / np.linalg.norm(free))


def test_gradient_methods_wrap_the_earlier_ones():
    def adversarial(w):
        errors = X @ w[:3] + w[3] - y
        return gradient(w, X + 0.05 * np.sign(np.outer(errors, w[:3])))

    before, after = one_step(regularizers={"a": examples.Adversarial(), "b": examples.Sharpness()})
    first = adversarial(before)
    expected = adversarial(before + 0.05 * first / np.linalg.norm(first))
    np.testing.assert_allclose(before - after, expected)


def test_a_gradient_can_be_taken_at_constant_weights():
    class AtZero(nbmlp.Regularizer):
        def gradient(self, objective, weights, x, y):
            return objective.gradient({k: np.zeros_like(w) for k, w in weights.items()}, x, y)

    before, after = one_step(regularizers={"zero": AtZero()})
    np.testing.assert_allclose(before - after, gradient(np.zeros(4)))


def test_a_perturbed_batch_is_trained_on_and_follows_the_seed():
    model = MLPClassifier(
        8, regularizers={"mixup": examples.Mixup()}, batch_size=16, random_state=0
    )
    curve = model.fit(X, np.arange(40) % 3).loss_curve_
    assert pickle.loads(pickle.dumps(model)).fit(X, np.arange(40) % 3).loss_curve_ == curve
    assert model.set_params(regularizers=None).fit(X, np.arange(40) % 3).loss_curve_[0] != curve[0]


def test_parts_survive_clone_and_compare_by_value():
    part = nbmlp.Activation("snake", frequency=2.0, derivative=np.cos)
    assert clone(part) == part != part.replace(frequency=3.0)
    assert clone(examples.MaxNorm(limit=2)).get_params() == {"limit": 2}
    assert repr(part) == "Activation('snake', derivative=cos, frequency=2.0)"


@pytest.mark.parametrize("per", ["unit", "layer"])
def test_a_gradient_method_moves_learned_settings_too(per):
    activation = nbmlp.Activation(examples.prelu, slope=nbmlp.Learnable(0.25, per))
    plain = MLPRegressor(hidden_layer_sizes=5, activation=activation, **PLAIN).fit(X, y)
    near = clone(plain).set_params(regularizers={"sam": examples.Sharpness(radius=1e-9)}).fit(X, y)
    np.testing.assert_allclose(*(m.learned_params_["activation__slope"] for m in (plain, near)))


class Ridge(nbmlp.Regularizer):
    def __init__(self, strength):
        self.strength = strength

    def penalty(self, W):
        return W**2


class ScaledRidge(nbmlp.Regularizer):
    def __init__(self, scale):
        self.scale = scale

    def penalty(self, W):
        return self.scale * W**2


@pytest.mark.parametrize(("kind", "setting"), [(Ridge, "strength"), (ScaledRidge, "scale")])
def test_a_subclass_may_keep_its_numbers_as_attributes(kind, setting):
    model = MLPRegressor(**PLAIN)
    expected = clone(model).set_params(regularizers={"l2": 0.5}).fit(X, y).loss_
    part = kind(0.1)
    model.set_params(regularizers={"own": part}, **{f"regularizers__own__{setting}": 0.5})
    assert clone(model).fit(X, y).loss_ == pytest.approx(expected, rel=1e-12)
    assert part.get_params() == {setting: 0.1}


def test_an_edit_to_an_object_reaches_the_next_call():
    part = ScaledRidge(0.0)
    model = MLPRegressor(regularizers={"own": part}, **PLAIN).fit(X, y)
    part.scale = 100.0
    assert model.partial_fit(X, y).loss_curve_[1] > 100 * model.loss_curve_[0]


def test_reserved_names_are_not_inputs():
    model = MLPRegressor(activation=lambda z, layer: z + layer, **PLAIN).fit(X, y)
    assert model.coefs_[0].shape == (3, 100)


def test_a_link_that_gives_no_probabilities_is_named():
    model = MLPClassifier(loss=nbmlp.Loss("log_loss", link=np.negative), **PLAIN).fit(X, y > 0)
    with pytest.raises(ValueError, match="link must give probabilities"):
        model.predict_proba(X)


def test_an_explicit_derivative_keeps_every_other_one():
    def gated(gate, value, *, gain=nbmlp.Learnable(0.5)):  # noqa: B008
        return np.sin(gain * gate) * value

    def slopes(gate, value, *, gain):
        return gain * np.cos(gain * gate) * value, np.sin(gain * gate)

    traced, explicit = (
        MLPRegressor(hidden_layer_sizes=3, activation=activation, **PLAIN).fit(X, y)
        for activation in (gated, nbmlp.Activation(gated, derivative=slopes))
    )
    direction = inspection.get_weights(traced)
    np.testing.assert_allclose(inspection.get_weights(explicit), direction, atol=1e-12)
    np.testing.assert_allclose(
        *(inspection.Hessian(m, X, y) @ direction for m in (traced, explicit))
    )
