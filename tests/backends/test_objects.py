"""The offsets at which the kernel of a small call reads Python's objects."""

import numpy as np
import pytest

from nbmlp import MLPRegressor
from nbmlp.backends.cpu import direct, objects


@pytest.fixture(autouse=True)
def unchecked():
    objects.has_known_layout.cache_clear()
    yield
    objects.has_known_layout.cache_clear()


def test_this_interpreter_has_the_known_layout():
    assert objects.has_known_layout()


@pytest.mark.parametrize(
    "field", [name for name in vars(objects) if name.isupper() and name[0] != "_"]
)
def test_a_moved_field_is_noticed(monkeypatch, field):
    monkeypatch.setattr(objects, field, getattr(objects, field) - 8)
    assert not objects.has_known_layout()


def test_another_layout_takes_the_ordinary_path(monkeypatch):
    monkeypatch.setattr(objects, "ITEMS", objects.ITEMS - 8)
    monkeypatch.setattr(direct, "Direct", None)
    X, model = np.eye(3), MLPRegressor(hidden_layer_sizes=4, random_state=0)
    for _ in range(3):
        model.partial_fit(X, X[0])
    assert len({model.predict(X).tobytes() for _ in range(3)}) == 1
