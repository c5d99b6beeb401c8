"""`nbmlp.elementwise` runs its helpers as they are now, whatever was compiled before."""

import ctypes
import pickle
import sys
import types

import numpy as np
import pytest

import nbmlp
from nbmlp.backends import cache
from nbmlp.backends.cpu import library
from nbmlp.backends.placement import Placement
from tests.backends.driving import compute

IMPORTS = "import collections, enum, math, numba, numpy as np\nfrom numba.extending import *\n"
SCALING = "def helper(x): return K * x\n"
HELPERS = {
    "njit": "@numba.njit\n" + SCALING,
    "njit with a signature": "@numba.njit('f8(f8)')\n" + SCALING,
    "vectorize": "@numba.vectorize\n" + SCALING,
    "vectorize with a signature": "@numba.vectorize(['f8(f8)'])\n" + SCALING,
    "register_jitable": "@register_jitable\n" + SCALING,
    "overload": "def helper(x): pass\n@overload(helper)\ndef _(x): return lambda x: K * x",
    "nested": "inner = numba.vectorize(lambda x: K * x)\nhelper = numba.njit(lambda x: inner(x))",
    "recursive": "@numba.njit('f8(f8)')\ndef helper(x): return K * x if x > 0 else -helper(-x)",
}


def module_of(source, **names):
    module = types.ModuleType("edited")
    vars(module).update(names, __name__=__name__)
    exec(IMPORTS + source, vars(module))
    return module


def at_one(function):
    operation = nbmlp.elementwise(function, function)
    return compute(Placement().open, "f8", [operation], [[np.ones(1)]])[0].item()


def calling(helper):
    return lambda x: helper(x)


@pytest.mark.parametrize("source", HELPERS.values(), ids=HELPERS)
def test_a_helper_reads_its_present_globals(source):
    module = module_of(source, K=3.0)
    assert at_one(calling(module.helper)) == 3
    module.K = 7.0
    assert at_one(calling(module.helper)) == 7
    module.K = 9.0
    assert at_one(lambda x: module.helper(x)) == 9


@pytest.mark.parametrize("name", [name for name in HELPERS if name != "overload"])
def test_a_call_on_real_numbers_reads_the_present_globals(name):
    module = module_of(HELPERS[name], K=2.0)
    operation = nbmlp.elementwise(calling(module.helper), calling(module.helper))
    assert operation(1.0) == 2
    module.K = 5.0
    assert operation([1.0, 2.0]).tolist() == [5, 10]


@pytest.mark.parametrize(
    ("source", "edits"),
    [
        ("@numba.vectorize\ndef helper(x): return {} * x", ("2", "5")),
        ("@numba.cfunc('f8(f8)')\ndef helper(x): return {} * x", ("2", "5")),
        ("@numba.njit('{}(f8)')\ndef helper(x): return 2.5 * x", ("i8", "f8")),
        ("K = enum.IntEnum('K', dict(A={}))\nhelper = numba.njit(lambda x: K.A.value * x)", "25"),
        (
            "K = collections.namedtuple('K', '{}')(2, 5)\nhelper = numba.njit(lambda x: K.a * x)",
            ("a b", "b a"),
        ),
    ],
)
def test_an_edited_helper_gets_new_code(source, edits):
    for edit in edits:
        helper = module_of(source.format(edit)).helper
        assert at_one(calling(helper)) == helper(1.0)


@pytest.mark.skipif(sys.platform == "win32", reason="needs the C library in the process")
def test_what_cannot_be_hashed_is_not_stored(tmp_path, monkeypatch):
    at_one(lambda x: x)  # which loads the kernels that every plan needs
    monkeypatch.setenv("NBMLP_CACHE_DIR", str(tmp_path))
    for name in "cos", "sin":
        helper = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)((name, ctypes.CDLL(None)))
        assert at_one(calling(helper)) == pytest.approx(getattr(np, name)(1))
    assert not cache.cache_files()


@pytest.mark.parametrize("name", ["njit", "vectorize with a signature"])
def test_what_can_be_hashed_is_stored(name, monkeypatch):
    at_one(calling(module_of(HELPERS[name], K=4.0).helper))
    monkeypatch.setattr(library, "_addresses", {})
    monkeypatch.setattr(cache, "_compile", None)
    assert at_one(calling(module_of(HELPERS[name], K=4.0).helper)) == 4


def test_a_saved_model_finds_a_function_that_cannot_be_hashed(python, tmp_path):
    source = f"{IMPORTS}import nbmlp\nK = 2.0\n{HELPERS['register_jitable']}"
    source += "double = nbmlp.elementwise(lambda x: helper(x), lambda x: K)\n"
    names = {"__name__": __name__}
    exec(source, names)
    model = nbmlp.MLPRegressor(activation=names["double"]).partial_fit([[1.0]], [1.0])
    model.activation = model._model.source["activation"] = "missing"
    (tmp_path / "model").write_bytes(pickle.dumps(model))
    source += "import pickle; print(pickle.load(open('model', 'rb')).predict([[3.0]]).item())"
    assert float(python("-c", source, cwd=tmp_path)) == model.predict([[3.0]]).item()
