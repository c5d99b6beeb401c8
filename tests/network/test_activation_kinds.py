"""Activations that draw random numbers, widen their layer, or learn a vector."""

import numpy as np
import pytest

from nbmlp import Activation, FormulaError, Learnable, Loss, MLPRegressor, inspection
from nbmlp.testing import ContractError, check_activation, check_loss
from tests.inspection.differences import noise, slope
from tests.network.kinds import (
    DENOMINATOR,
    crelu,
    everything,
    everything_in_prediction,
    rational,
    rrelu,
)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(24, 4))
Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
ONE_STEP = {"solver": "sgd", "momentum": 0, "max_iter": 1, "alpha": 0, "shuffle": False}


def fit(activation, **params):
    defaults = {"hidden_layer_sizes": (5, 3), "max_iter": 3, "random_state": 0}
    return MLPRegressor(activation=activation, **defaults | params).fit(X, Y)


def in_numpy(model, function):
    h = X
    for i, (W, b) in enumerate(zip(model.coefs_[:-1], model.intercepts_, strict=False)):
        learned = {k.partition("__")[2]: x[i] for k, x in model.learned_params_.items()}
        h = function(h @ W + b, **learned)
    return (h @ model.coefs_[-1] + model.intercepts_[-1]).ravel()


def noisy_weights(x, W, b, rng):
    return x @ (W * rng.normal(1, 0.1, size=W.shape)) + b


def noisy_slope(z, rng):
    return np.where(z > 0, 1, rng.uniform(1 / 8, 1 / 3, size=z.shape))


@pytest.mark.parametrize("activation", [crelu, rational])
def test_the_contract_holds(activation):
    assert len(check_activation(activation)) == 2


@pytest.mark.parametrize("activation", [everything, Activation(rrelu, derivative=noisy_slope)])
def test_a_random_activation_is_checked_in_training_and_in_prediction(activation):
    assert ["in prediction" in name for name in check_activation(activation)] == [0, 0, 1, 1]


def test_a_derivative_that_ignores_the_draws_fails_its_check():
    mean_slope = Activation(rrelu, derivative=lambda z: np.where(z > 0, 1, 11 / 48))
    with pytest.raises(ContractError, match="derivative by z1"):
        check_activation(mean_slope)


# ---- Random draws


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda rng, shape: rng.uniform(1, 2, size=shape), 1.5),
        (lambda rng, shape: rng.normal(0.5, 3, size=(shape[0], 1)), 0.5),
        (lambda rng, shape: rng.beta(1, 3), 0.25),
        (lambda rng, shape: np.sum(rng.uniform(size=shape), axis=1, keepdims=True), 2.5),
    ],
)
def test_a_prediction_takes_each_draws_mean(draw, mean):
    model = fit(lambda z, rng: z * draw(rng, z.shape), hidden_layer_sizes=5, max_iter=1)
    np.testing.assert_allclose(model.predict(X), in_numpy(model, lambda z: z * mean))


def test_training_draws_afresh_for_each_layer_and_step():
    def add_noise(z, rng):
        return z + rng.normal(size=z.shape)

    model = MLPRegressor(hidden_layer_sizes=(1, 1), activation=add_noise, random_state=0)
    model.set_params(**ONE_STEP, learning_rate_init=1e-12, batch_size=4000)
    model.coefs_, model.intercepts_ = [np.ones((1, 1))] * 3, [np.zeros(1)] * 3
    for _ in range(2):
        model.partial_fit(np.zeros((4000, 1)), np.zeros(4000))
    # Half the variance of two independent draws. The same draw twice would give 2.
    np.testing.assert_allclose(model.loss_curve_, 1, rtol=0.1)
    assert abs(np.diff(model.loss_curve_)) > 1e-6


def test_a_supplied_derivative_sees_the_same_draws():
    traced, supplied = fit(rrelu), fit(Activation(rrelu, derivative=noisy_slope))
    np.testing.assert_allclose(supplied.loss_curve_, traced.loss_curve_, rtol=1e-12)


def test_combine_may_draw():
    model, plain = fit(Activation("tanh", combine=noisy_weights)), fit("tanh")
    np.testing.assert_allclose(model.predict(X), in_numpy(model, np.tanh))
    assert not np.allclose(model.loss_curve_, plain.loss_curve_, rtol=1e-6)
    assert len(check_activation(model.activation)) == 8


@pytest.mark.parametrize("solver", ["lbfgs", "hessian_free"])
def test_a_full_batch_solver_refuses_draws(solver):
    with pytest.raises(ValueError, match=f"'rrelu' draws random numbers.*solver='{solver}'"):
        fit(["relu", rrelu], solver=solver)


def test_a_permutation_is_refused():
    with pytest.raises(FormulaError, match="no mean to predict with"):
        fit(lambda z, rng: z[rng.permutation(z.shape[0])])


def test_an_initialiser_may_call_its_generator_rng():
    def init(rng, fan_in, fan_out):
        return rng.normal(size=(fan_in, fan_out)), np.zeros(fan_out)

    assert fit(Activation("tanh", init=init), solver="lbfgs").n_iter_ == 3


# ---- Widening


def test_the_next_layer_reads_the_wider_output():
    model = fit(crelu)
    assert [W.shape for W in model.coefs_] == [(4, 5), (10, 3), (6, 1)]
    assert [h.shape[1] for h in inspection.hidden_outputs(model, X)] == [10, 6]
    assert [row[1:3] for row in inspection.summary(model).layers] == [(4, 5), (10, 3), (6, 1)]
    np.testing.assert_allclose(model.predict(X), in_numpy(model, crelu))


@pytest.mark.parametrize("n_units", [1, 4])
def test_a_unit_with_two_inputs_may_add_any_number_of_columns(n_units):
    def with_norm(a, b):
        return np.hstack([a * np.tanh(b), np.sum(b**2, axis=1, keepdims=True)])

    model = fit(with_norm, hidden_layer_sizes=n_units)
    assert [W.shape for W in model.coefs_] == [(4, 2 * n_units), (n_units + 1, 1)]
    expected = in_numpy(model, lambda z: with_norm(*np.split(z, 2, axis=1)))
    np.testing.assert_allclose(model.predict(X), expected)


def test_a_skip_connection_is_projected_only_if_the_output_has_another_width():
    model = fit([crelu, crelu, "tanh"], hidden_layer_sizes=(2, 4, 8), skip_connections=True)
    (projection,) = model.learned_params_["skip_connections__weights"]
    W, b = model.coefs_, model.intercepts_
    h = crelu(X @ W[0] + b[0]) + X
    h = crelu(h @ W[1] + b[1]) + h @ projection
    h = np.tanh(h @ W[2] + b[2]) + h
    np.testing.assert_allclose(model.predict(X), (h @ W[3] + b[3]).ravel())


def test_widening_refuses_a_derivative_and_a_warm_start_from_a_plain_layer():
    with pytest.raises(FormulaError, match="widens its layer"):
        fit(Activation(crelu, derivative=np.sign))
    with pytest.raises(ValueError, match="other shapes"):
        fit("relu").set_params(activation=crelu, warm_start=True).fit(X, Y)


# ---- Vectors


def test_a_vector_is_one_array_that_users_may_edit():
    model = fit(rational)
    numerators, denominators = model.learned_params_.values()
    assert [array.shape for array in numerators + denominators] == [(3,), (3,), (2, 5), (2, 3)]
    assert (numerators[1] != [0, 1, 0.5]).all()
    np.testing.assert_allclose(model.predict(X), in_numpy(model, rational))
    numerators[0], denominators[1][1, 2] = [1, 2, 3], 4
    np.testing.assert_allclose(model.predict(X), in_numpy(model, rational))
    named = inspection.split_weights(model, inspection.get_weights(model))
    np.testing.assert_array_equal(named["activation__denominator/1"], denominators[1])
    assert inspection.summary(model).layers[1].n_parameters == 18 + 3 + 6


@pytest.mark.parametrize(
    ("array", "problem"),
    [(np.ones((3, 2)), r"has shape \(3, 2\).*\(2, 3\)"), (np.full((2, 3), np.nan), "contains NaN")],
)
def test_a_bad_edit_names_the_array(array, problem):
    model = fit(rational)
    model.learned_params_["activation__denominator"][1] = array
    with pytest.raises(ValueError, match=rf"'activation__denominator'\]\[1\] {problem}"):
        model.predict(X)


def test_plain_numbers_freeze_a_vector():
    model = fit(Activation(rational, numerator=np.array([0, 2])))
    assert list(model.learned_params_) == ["activation__denominator"]
    expected = in_numpy(model, lambda z, **rest: rational(z, numerator=(0, 2), **rest))
    np.testing.assert_allclose(model.predict(X), expected)


def test_init_starts_a_vector():
    def init(random_state, fan_in, fan_out, *, numerator):
        starts = {
            "numerator": [3, 2, 1],
            "denominator": np.c_[1 + np.arange(fan_out), np.ones(fan_out)].T,
        }
        return np.zeros((fan_in, fan_out)), np.zeros(fan_out), starts

    learned = fit(Activation(rational, init=init), learning_rate_init=1e-12).learned_params_
    np.testing.assert_allclose(learned["activation__numerator"][1], [3, 2, 1])
    np.testing.assert_allclose(learned["activation__denominator"][1], [[1, 2, 3], [1, 1, 1]])
    with pytest.raises(ValueError, match="must give 2 entries for 'numerator', not 3"):
        fit(Activation(rational, init=init, numerator=Learnable([0, 1])))


def test_a_supplied_derivative_leaves_a_vector_learning():
    def quadratic(z, *, c=DENOMINATOR):
        return c[0] * z + c[1] * z**2

    supplied = Activation(quadratic, derivative=lambda z, *, c: c[0] + 2 * c[1] * z)
    np.testing.assert_allclose(fit(supplied).predict(X), fit(quadratic).predict(X))


def test_a_loss_may_learn_a_vector():
    def tilted(y, z, *, c=DENOMINATOR):
        return (y - z - c[0]) ** 2 + (c[1] - 1) ** 2

    check_loss(Loss(tilted, task="regression"))
    assert fit("relu", loss=tilted).learned_params_["loss__c"][0].shape == (2, 1)


@pytest.mark.parametrize("n_entries", [2, 4])
def test_a_warm_start_refuses_a_vector_of_another_length(n_entries):
    other = Learnable(np.ones(n_entries), per="layer")
    with pytest.raises(ValueError, match="other shapes"):
        fit(rational).set_params(warm_start=True, activation__numerator=other).fit(X, Y)


@pytest.mark.parametrize("initial", [[], [[1.0]], [1.0, np.nan], "12", np.ones(65)])
def test_a_bad_vector_is_refused(initial):
    with pytest.raises(ValueError, match="Learnable"):
        Learnable(initial)


@pytest.mark.parametrize(
    ("activation", "message"),
    [
        (Activation(rational, numerator=1.0), "a sequence of finite numbers for 'numerator'"),
        (Activation(rational, numerator=Learnable(1.0)), "a sequence of finite numbers"),
        (Activation("prelu", slope=Learnable([1, 2])), "a finite number for 'slope'"),
    ],
)
def test_a_number_and_a_vector_cannot_replace_each_other(activation, message):
    with pytest.raises(ValueError, match=message):
        fit(activation)


# ---- All three


@pytest.mark.parametrize(
    "params",
    [
        {"normalization": "layer", "skip_connections": True},
        {"normalization": "batch", "dropout": 0.2},
        {"connectivity": [None, np.arange(30).reshape(10, 3) % 4 > 0, None]},
    ],
    ids=lambda params: "-".join(params),
)
def test_a_step_follows_the_slope_of_the_loss_with_its_draws(params):
    def stepped(rate, change=None):
        """Take a fitted model's next step, with the same draws each time."""
        model = fit(everything, **ONE_STEP, **params).set_params(learning_rate_init=rate)
        if change is not None:
            lists = {"coef": model.coefs_, "intercept": model.intercepts_} | model.learned_params_
            for name, value in inspection.split_weights(model, change).items():
                group, _, layer = name.rpartition("/")
                lists[group][int(layer)] += value
        before = inspection.get_weights(model)
        return model.partial_fit(X, Y).loss_, (before - inspection.get_weights(model)) / rate

    gradient = stepped(0.01)[1]
    direction = noise(gradient.shape) * (gradient != 0)
    expected = slope(lambda change: stepped(0.01, change)[0], 0, direction)
    assert gradient @ direction == pytest.approx(expected, rel=1e-5)


def test_a_regularizers_gradient_sees_the_same_draws():
    plain, nudged = fit(everything), fit(everything, regularizers={"sam": 1e-10})
    np.testing.assert_allclose(nudged.predict(X), plain.predict(X), rtol=1e-6)


def test_a_prediction_matches_numpy():
    model = fit(everything)
    np.testing.assert_allclose(model.predict(X), in_numpy(model, everything_in_prediction))
