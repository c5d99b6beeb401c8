"""A tabular model is saved as plain data under a checksum, stays small, and older ones open."""

import pickle
import pickletools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal

from nbmlp import MLPRegressor, TabularMLPRegressor
from nbmlp.tabular import storage
from nbmlp.tabular.numbers import NumberEncoder
from tests.stored.write import path_of
from tests.tabular.tables import classifier, regressor

VERSIONS = range(1, storage.FORMAT_VERSION + 1)
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def stored(kind, version=storage.FORMAT_VERSION):
    record = pickle.loads(path_of(version, kind).read_bytes())
    X = pd.DataFrame(record["X"]) if kind == "frame" else record["X"]
    return pickle.loads(record["model"]), X, record["before"]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize(("kind", "method"), [("tabular", "predict_proba"), ("frame", "predict")])
def test_a_stored_model_predicts_what_it_did_and_can_be_saved_again(kind, method, version):
    model, X, before = stored(kind, version)
    for each in model, pickle.loads(pickle.dumps(model)):
        assert_allclose(getattr(each, method)(X), before, rtol=1e-5, atol=1e-5)


def test_a_model_of_format_1_still_takes_text_for_categories():
    read_as = stored("frame", 1)[0].describe_columns()["read_as"]
    assert set(read_as[["digits", "price", "day", "note"]]) == {"categories"}


@pytest.mark.parametrize("version", VERSIONS)
def test_only_the_estimators_and_plain_data_are_saved(version):
    model, X, _ = stored("frame", version)
    texts = {arg for _, arg, _ in pickletools.genops(pickle.dumps(model)) if isinstance(arg, str)}
    modules = {text for text in texts if text.startswith(("sklearn", "pandas", "nbmlp"))}
    assert modules == {"nbmlp.tabular.estimators", "nbmlp.estimators.regressor"}
    loaded = skops.io.loads(skops.io.dumps(model), trusted=[TabularMLPRegressor, MLPRegressor])
    assert_array_equal(loaded.predict(X), model.predict(X))


def leaves(value):
    """Yield each container and key that holds an array, a number or a text."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            yield from leaves(item)
        elif item is not None and np.size(item):
            yield value, key


def changed(value):
    if isinstance(value, np.ndarray):
        value = value.copy()
        value.reshape(-1).view(np.uint8)[0] ^= 1
        return value
    return value * 2 + type(value)() if isinstance(value, str | tuple) and value else 0.25


def test_a_change_to_any_saved_value_is_noticed():
    state = stored("frame")[0].__getstate__()
    targets = [(state, "target_scale_"), (state, "target_offset_"), *leaves(state["_table"])]
    assert len(targets) > 100
    for container, key in targets:
        value, container[key] = container[key], changed(container[key])
        with pytest.raises(ValueError, match="damaged"):
            TabularMLPRegressor().__setstate__(state)
        container[key] = value
    with pytest.raises(ValueError, match="damaged"):
        TabularMLPRegressor().__setstate__(state | {"estimators_": state["estimators_"][:1]})


def test_a_newer_format_asks_for_an_upgrade():
    state = stored("frame")[0].__getstate__()
    state["_table"]["format"] += 1
    with pytest.raises(ValueError, match="Upgrade nbmlp"):
        TabularMLPRegressor().__setstate__(state)


def test_an_unfitted_model_and_weights_of_booleans_survive_skops():
    model = classifier(class_weight={False: 1, True: 3})
    loaded = skops.io.loads(skops.io.dumps(model), trusted=[type(model)])
    assert loaded.get_params() == model.get_params()
    assert pickle.loads(pickle.dumps(regressor())).get_params() == regressor().get_params()


def test_the_knots_of_a_wide_table_are_limited():
    columns = list(np.random.default_rng(0).normal(size=(2000, 1000)))
    assert len(pickle.dumps(NumberEncoder.fit(columns))) < 7e6


def test_predict_holds_the_probabilities_of_only_a_block_of_rows():
    X = np.random.default_rng(0).normal(size=(60_000, 2))
    model = classifier(n_estimators=1, member_params={"hidden_layer_sizes": (4,), "max_iter": 1})
    model.fit(X[:3000], np.arange(3000) % 1000)
    tracemalloc.start()
    model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # all the probabilities would take 480 MB
