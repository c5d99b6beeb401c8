"""The basic operations, as a back end computes them."""

import functools
import itertools
import math
import sys

import numpy as np
import pytest

from nbmlp.backends.cpu.target import host
from nbmlp.backends.cpu.workspace import CPUWorkspace
from nbmlp.graph.operations import OPERATIONS, apply
from tests.backends.driving import compute

OTHERS = "variable", "stop", "with_slope", "draw", "scalar"
NAMES = [name for name in OPERATIONS if name not in OTHERS]

# The largest error in units in the last place, for float32 and float64. The reference is NumPy's
# or SciPy's float64, which has an error of its own. Operations not listed are exact.
ULPS = {
    "exp": (2, 2),
    "expm1": (3, 3),
    "log": (2, 2),
    "log1p": (3, 3),
    "tanh": (4, 4),
    "expit": (4, 4),
    "sin": (3, 3),
    "cos": (3, 3),
    "arctan": (3, 3),
    "erf": (4, 5),
    "erfc": (8, 16),
    "gammaln": (8, 8),
    "logaddexp": (3, 3),
    "power": (3, 3),
}


def results(open_workspace, dtype, arguments):
    """Yield each operation's name, arguments, result and float64 reference."""
    functions = [functools.partial(apply, name) for name in NAMES]
    vectors = [arguments[: OPERATIONS[name].arity] for name in NAMES]
    computed = compute(open_workspace, dtype, functions, vectors)
    for name, args, result in zip(NAMES, vectors, computed, strict=True):
        yield name, args, result, OPERATIONS[name].evaluate(*np.array(args, float))


def spread_out(rng, dtype, N):
    """Numbers of either sign: moderate, as large as `exp` can take, and of any size."""
    top = np.log(np.finfo(dtype).max)
    sizes = [rng.uniform(0, 4, N), rng.uniform(0, top, N), np.exp(rng.uniform(-20, 30, N))]
    sizes.append(np.exp(rng.uniform(5 - top, top - 1, N)))
    return (np.concatenate(sizes) * rng.choice([-1, 1], 4 * N)).astype(dtype)


def allowance(name, expected):
    """The size against which an error is measured, where that is not the result's."""
    if name == "power":
        return abs(expected) * np.maximum(1, abs(np.log(abs(expected))))
    if name in ("logaddexp", "gammaln"):  # they cancel near their roots
        return np.maximum(abs(expected), 1)
    return abs(expected)


def is_beside_a_pole(x):
    """Mark where `lgamma` and `lgammaf` of Microsoft's C runtime are wrong, by up to 0.02.

    Called directly, ucrtbase.dll 10.0.26100 gives 0.4934 for 0.4962 at -6.999879167, and loses
    more digits the closer x is above a large negative integer. Elsewhere it is within 5 ulps.
    """
    return (x < -5.5) & (abs(x - np.rint(x)) < 0.002)


@np.errstate(all="ignore")
def test_error_in_ulps(open_workspace, dtype, request):
    is_cpu = request.node.callspec.params["open_workspace"] == "cpu"
    rng, info, errors = np.random.default_rng(0), np.finfo(dtype), {}
    arguments = [
        spread_out(rng, dtype, 10 if open_workspace.is_simulated else 100_000) for _ in range(3)
    ]
    for name, args, result, expected in results(open_workspace, dtype, arguments):
        if name == "erfc":  # SciPy's loses digits in the tail
            expected = np.array([math.erfc(x) for x in args[0].tolist()])
        size = allowance(name, expected)
        normal = (abs(expected) > 4 * info.tiny) & (size < info.max / 4)
        if name == "gammaln" and is_cpu and sys.platform == "win32":
            faulty = normal & is_beside_a_pole(args[0])
            np.testing.assert_allclose(result[faulty], expected[faulty], 8 * info.eps, 0.02)
            normal &= ~faulty
        unit = np.spacing(size[normal].astype(dtype)).astype(float)
        errors[name] = np.max(abs(result[normal] - expected[normal]) / unit, initial=0)
        np.testing.assert_array_equal(np.isnan(result), np.isnan(expected), name)
    limits = {name: ULPS.get(name, (0.5, 0.5))[dtype == np.float64] for name in NAMES}
    assert {name: error for name, error in errors.items() if not error <= limits[name]} == {}


@np.errstate(all="ignore")
def test_special_values(open_workspace, dtype):
    edges = np.array([0, 0.5, 1, 2, 3, 1e4, 1e30, np.finfo(dtype).max, np.inf], dtype)
    edges = np.array([*edges, *-edges, np.nan], dtype)
    arguments = list(np.array(list(itertools.product(edges, repeat=3))).T)
    if open_workspace.is_simulated:  # every pair, of which `where` takes its third from the second
        arguments = [values[:: len(edges)] for values in (*arguments[:2], arguments[1][::-1])]
    wrong = {}
    for name, args, result, expected in results(open_workspace, dtype, arguments):
        expected = expected.astype(dtype)
        right = np.isclose(result, expected, 1e-4, 4 * np.finfo(dtype).tiny, equal_nan=True)
        if name not in ("maximum", "minimum", "sign"):  # NumPy's choice of zero varies
            right &= (expected != 0) | (np.signbit(result) == np.signbit(expected))
        if name == "power":  # its error can carry the largest number over the edge
            right |= abs(expected) == np.finfo(dtype).max
        if name == "gammaln":  # SciPy gives -inf at -inf, and C gives inf
            right |= args[0] == -np.inf
        if not right.all():
            wrong[name] = np.unique(np.array([*args, result]).T[~right], axis=0)[:20].tolist()
    assert not wrong, str(wrong)


def test_draws_equal_their_numpy_form(open_workspace, dtype):
    counters = list(
        np.random.default_rng(0).integers(
            0, 2**24, (5, 50 if open_workspace.is_simulated else 1000)
        )
    )
    (result,) = compute(open_workspace, dtype, [functools.partial(apply, "draw")], [counters])
    np.testing.assert_array_equal(result, apply("draw", *counters))


@pytest.mark.skipif(not (host().is_x86 or host().is_arm), reason="no known flush-to-zero mode")
def test_kernels_flush_subnormals_and_the_caller_does_not(dtype):
    tiny = np.finfo(dtype).tiny
    arguments = [[np.array([tiny, tiny / 4]), np.array([0.25, 1e10])]]
    (result,) = compute(CPUWorkspace, dtype, [np.multiply], arguments)
    assert result.tobytes() == bytes(result.nbytes)
    assert tiny / dtype(4) * dtype(4) == tiny
