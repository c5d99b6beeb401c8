"""A saved model is plain data, carries on exactly, and is refused if it is newer or damaged."""

import copy
import functools
import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from nbmlp import MLPClassifier, MLPRegressor, registry
from nbmlp.estimators.design import bind_design, read_source
from nbmlp.estimators.packing import FORMAT_VERSION, checksum
from nbmlp.network.description import describe_network
from nbmlp.network.parameters import Parameter
from nbmlp.network.parts import Activation, Loss, Regularizer
from nbmlp.network.verification import verify
from tests.estimators.cases import assert_same_weights, few_epochs, fitted, make, problem
from tests.stored.write import path_of

pytestmark = few_epochs
X, Y = problem()


def by_pickle(model, path):
    return pickle.loads(pickle.dumps(model))


def by_joblib(model, path, mmap_mode=None):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode)


def by_read_only_map(model, path):
    return by_joblib(model, path, "r")


def by_cloudpickle(model, path):
    return pickle.loads(pytest.importorskip("cloudpickle").dumps(model))


def by_skops(model, path):
    skops = pytest.importorskip("skops.io")
    return skops.loads(skops.dumps(model), trusted=[type(model)])


@pytest.mark.parametrize(
    "reload", [by_pickle, by_joblib, by_read_only_map, by_cloudpickle, by_skops]
)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_five_epochs_and_five_more_are_ten(reload, method, tmp_path):
    first = fitted(dropout=0.2, max_iter=5, warm_start=True)
    model, unbroken = reload(first, tmp_path / "model"), fitted(dropout=0.2, max_iter=10)
    assert_array_equal(model.predict_proba(X), first.predict_proba(X))
    for _ in range(1 if method == "fit" else 5):
        getattr(model, method)(X, Y)
    assert_same_weights(model, unbroken)
    assert model.loss_curve_ == unbroken.loss_curve_


@pytest.mark.parametrize("bits", [np.random.MT19937, np.random.PCG64, np.random.Philox])
@pytest.mark.parametrize("is_shared", [True, False])
def test_the_users_own_generator_carries_on(bits, is_shared):
    model = fitted(random_state=np.random.RandomState(bits(0)), max_iter=1)
    loaded = by_pickle(model if is_shared else model.set_params(random_state=None), None)
    assert_same_weights(loaded.partial_fit(X, Y), model.partial_fit(X, Y))
    if is_shared:
        assert_same_weights(loaded.fit(X, Y), model.fit(X, Y))


def leaves(value):
    if type(value) not in (dict, list, tuple):
        return [value]
    items = value.items() if type(value) is dict else value
    return [leaf for item in items for leaf in leaves(item)]


def test_the_state_is_plain():
    kinds = set(map(type, leaves(fitted(dropout=0.2, early_stopping=True).__getstate__())))
    assert kinds <= {np.ndarray, np.float64, str, int, float, bool, type(None)}


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_model_of_each_format_predicts_and_trains(version):
    record = pickle.loads(path_of(version).read_bytes())
    model, X, y = pickle.loads(record["model"]), record["X"], record["y"]
    assert_allclose(model.predict_proba(X), record["before"], rtol=1e-10)
    assert_allclose(model.partial_fit(X, y).predict_proba(X), record["after"], rtol=1e-10)


def test_elementwise_functions_are_found_by_a_model_from_another_python():
    record = pickle.loads(path_of(1, "elementwise").read_bytes())
    with pytest.warns(UserWarning, match="another version of Python"):
        model = pickle.loads(record["model"])
    model, X, y = pickle.loads(pickle.dumps(model)), record["X"], record["y"]  # with no warning
    assert_allclose(model.predict_proba(X), record["before"], rtol=1e-10)
    assert_allclose(model.partial_fit(X, y).predict_proba(X), record["after"], rtol=1e-10)


@functools.cache
def _saved():
    return fitted(activation="maxout", dropout=0.2, max_iter=1).__getstate__()


@pytest.fixture
def saved():
    return copy.deepcopy(_saved())


def load(attributes, reseal=False):
    """With `reseal`, the checksum matches, so that only the checks behind it can object."""
    if reseal:
        attributes["_state"]["checksum"] = checksum(attributes["_state"], attributes)
    model = MLPClassifier.__new__(MLPClassifier)
    model.__setstate__(attributes)
    return model


def test_a_parameter_that_is_newer_than_the_model_takes_its_default(saved):
    del saved["warmup_steps"]
    assert load(saved).get_params()["warmup_steps"] == 0


def test_a_newer_format_is_refused(saved):
    saved["_state"] = {"format": FORMAT_VERSION + 1}
    with pytest.raises(ValueError, match=f"format {FORMAT_VERSION + 1} .* Upgrade nbmlp"):
        load(saved)


def test_one_changed_bit_of_a_weight_is_noticed(saved):
    saved["coefs_"][0].view(np.int64)[0, 0] ^= 1
    with pytest.raises(ValueError, match="damaged: its checksum"):
        load(saved)


@pytest.mark.parametrize("part", [None, "network", "progress"])
def test_any_missing_field_is_noticed(part):
    for name in _saved()["_state"][part] if part else _saved()["_state"]:
        saved = copy.deepcopy(_saved())
        del (saved["_state"][part] if part else saved["_state"])[name]
        with pytest.raises(ValueError, match="damaged"):
            load(saved, reseal=bool(part))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("dtype", "int8"),
        ("network.task", "ranking"),
        ("network.widths", (6, 8, 3)),
        ("network.sizes.layer1", -7),
        ("network.sizes.pieces1", 13),
        ("network.sizes.1", 2),
        ("network.values.mean/coef/0", 1.0),
        ("network.values.random/stream1", np.ones((2, 2))),
        ("network.parameters", ()),
        ("progress.n_steps", -1),
        ("progress.order", np.array([0, 5])),
        ("progress.moments.mean/coef/0", np.zeros((1, 1))),
        ("progress.random_state.bit_generator", "seed"),
        ("progress.random_state.state.pos", 10**6),
    ],
)
def test_a_field_that_cannot_be_right_is_refused(saved, path, value):
    *parents, name = path.split(".")
    functools.reduce(dict.get, parents, saved["_state"])[name] = value
    with pytest.raises(ValueError, match="damaged"):
        load(saved, reseal=True)


@pytest.mark.parametrize(
    ("op", "field", "value", "problem"),
    [
        ("add", "op", "store", "not a known operation"),
        ("add", "op", "exp", "needs 1 arguments"),
        ("add", "args", (0, 10**6), "must follow its arguments"),
        ("add", "args", (0, -1), "must follow its arguments"),
        ("add", "shape", ("batch", "nowhere"), "unknown axis"),
        ("add", "shape", ("batch", "layer0"), "cannot have"),
        ("add", "detail", "text", "cannot have"),
        ("product", "detail", "nt", "cannot have"),
        ("slice", "detail", (8, 1), "cannot have"),
        ("slice", "detail", (0, -1), "cannot have"),
        ("slice", "detail", (0, 3), "cannot have"),
        ("sum", "detail", 0, "cannot have"),
        ("index", "detail", 2, "cannot have"),
        ("batch", "detail", "result", "cannot have"),
        ("constant", "detail", "1 + 1", "could not convert"),
        ("input", "detail", "coef/1", "cannot have"),
        ("input", "detail", "coef/9", "nothing supplies"),
    ],
)
def test_each_node_is_held_to_the_table(saved, op, field, value, problem):
    network = saved["_state"]["network"]
    rows, outputs = network["graph"]
    i = [row[0] for row in rows].index(op)
    node = dict(zip(("op", "args", "shape", "detail"), rows[i], strict=True)) | {field: value}
    network["graph"] = (*rows[:i], tuple(node.values()), *rows[i + 1 :]), outputs
    with pytest.raises(ValueError, match=f"damaged: .*{problem}"):
        load(saved, reseal=True)


@pytest.mark.parametrize(
    "change",
    [
        {"shape": ("1", "layer1")},
        {"name": "optimizer/rate"},
        {"group": "mean/coef"},
        {"role": "ruler"},
        {"layer": 9},
        {"is_trained": False},
        {"rate": "fast"},
    ],
    ids=str,
)
def test_a_parameter_that_cannot_be_right_is_refused(saved, change):
    network = saved["_state"]["network"]
    matrix, bias, *others = network["parameters"]
    network["parameters"] = matrix, tuple(Parameter(*bias)._replace(**change)), *others
    with pytest.raises(ValueError, match="damaged"):
        load(saved, reseal=True)


def test_format_1_is_migrated_to_the_parameters_that_tracing_declares():
    record = pickle.loads(path_of(1, "parts").read_bytes())
    model, X, y = pickle.loads(record["model"]), record["X"], record["y"]
    traced = clone(model).partial_fit(X, y)._model.network.parameters
    assert model._model.network.parameters == tuple(p._replace(rate=None) for p in traced)
    assert_allclose(model.predict(X), record["before"], rtol=1e-10)
    assert_allclose(
        model.partial_fit(X, y).learned_params_["input__scale"], record["after"], rtol=1e-10
    )


def every_move(z):
    turned = np.concatenate([z[:, :2], z[:, :1:-1]], axis=1)
    return np.cumsum(turned, axis=1) * np.arange(5) + z[:, 0][:, None] + z @ np.eye(5)


def names(kind):
    return [entry.name for entry in registry.catalogue().entries if entry.kind is kind]


def designs():
    yield from ({"activation": name} for name in [*names(Activation), every_move])
    yield from ({"loss": name} for name in names(Loss))
    yield from ({"regularizers": {name: 0.1}} for name in names(Regularizer))
    yield from ({"normalization": name, "skip_connections": True} for name in ("batch", "layer"))
    yield {"connectivity": [np.ones((6, 5)), None, None]}


@pytest.mark.parametrize(
    ("task", "n_targets"),
    [("binary", 1), ("multiclass", 3), ("multilabel", 3), ("regression", 1), ("regression", 2)],
)
def test_whatever_is_traced_passes_the_checks(task, n_targets):
    kind, n_traced = "regression" if task == "regression" else "classification", 0
    for params in designs():
        try:
            design = bind_design(read_source(make(task, **params), False), kind, 2)
            network = describe_network(task, (6, 5, 5, n_targets), design)
        except ValueError:  # a loss for another task
            assert "loss" in params
            continue
        verify(network)
        n_traced += 1
    assert n_traced > 30


def test_a_damaged_target_scale_is_refused():
    model = MLPRegressor(scale_target=True).partial_fit([[0.0], [1.0]], [3.0, 10.0])
    scale = model.target_scale_
    with pytest.raises(ValueError, match="checksum"):
        pickle.loads(pickle.dumps(model).replace(scale.tobytes(), (2 * scale).tobytes()))
