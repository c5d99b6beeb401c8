"""A kernel calls the same maths library, whether it was just compiled or loaded from the cache."""

import os

_PREDICT = """
import math, sys
import numpy as np
import nbmlp

def value(x):
    waves = math.sin(9 * x) + math.cos(7 * x) + math.tan(x / 9) + math.atan(x) + math.tanh(x)
    return waves + math.exp(x) + math.log(1 + x * x) + abs(x) ** 1.3 + math.asinh(x)

def slope(x):
    return math.expm1(x) + math.log1p(x * x) + math.sinh(x)

X = np.random.default_rng(0).normal(size=(200, 3))
model = nbmlp.MLPRegressor(activation=nbmlp.elementwise(value, slope), random_state=0)
print(model.partial_fit(X, X[:, 0]).predict(X).tolist())
print("numba" in sys.modules)
"""


def test_a_cold_and_a_warm_process_give_the_same_bits(python, tmp_path):
    environment = os.environ | {"NBMLP_CACHE_DIR": str(tmp_path)}
    cold, warm = (python("-c", _PREDICT, env=environment).splitlines() for _ in range(2))
    assert (cold[1], warm[1]) == ("True", "False")
    assert cold[0] == warm[0]
