"""Products that skip zeros give the dense ones' bits, however their work is divided."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nbmlp.backends.cpu import layout
from nbmlp.backends.cpu.library import GIVE_WAY
from nbmlp.backends.cpu.workspace import CPURoutine, CPUWorkspace
from nbmlp.graph.nodes import Graph
from nbmlp.graph.planning import plan
from nbmlp.graph.symbols import Symbol

pytestmark = pytest.mark.usefixtures("guarded_memory")

# Rows, depth and columns: around a mask's 64 terms, the widest tile, and a block's rows.
SHAPES = [(9, 24, 70), (70, 64, 9), (65, 65, 113), (54, 200, 100), (301, 129, 333), (17, 700, 129)]
FORMS = "nn", "nt", "tn"


def multiply(a, b, form, n_parts=1, with_folds=False):
    """Give ``a @ b`` and the tally of its squares, from factors that are stored as `form` says."""
    graph = Graph()
    rows, depth, columns = (graph.axis(n) for n in (*a.shape, b.shape[1]))
    left = graph.input("a", (depth, rows) if form == "tn" else (rows, depth))
    right = graph.input("b", (columns, depth) if form == "nt" else (depth, columns))
    result = Symbol(graph, graph.node("product", (left, right), (rows, columns), form))
    result = result - np.max(result, axis=1, keepdims=True) if with_folds else result
    workspace = CPUWorkspace(a.dtype, graph.sizes, n_jobs=1)
    routine = workspace.load(plan(graph, {"out": result.node}, tallies=[(result**2).node]), 1)
    workspace.write({"a": a.T if form == "tn" else a, "b": b.T if form == "nt" else b})
    routine._prepare_job(n_parts)
    samples = np.arange(1)
    _memory, job = routine.new_job(samples, 0, 1, n_parts)
    routine._runner(job, 0)  # one thread claims every part
    return workspace.read("out"), routine.take_tally()


def dense(*arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "_skipping", lambda *_: {})
        return multiply(*arguments, **options)


def factors(shape, dtype, shares):
    (rows, depth, columns), rng = shape, np.random.default_rng(0)
    return [
        (rng.normal(size=size) * (rng.random(size) < share)).astype(dtype)
        for size, share in zip([(rows, depth), (depth, columns)], shares, strict=True)
    ]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shares", [(0, 1), (0.1, 1), (0.5, 0.5), (1, 0.1), (1, 1)], ids=str)
def test_every_way_and_any_number_of_parts_give_the_same_bits(dtype, form, shares):
    for shape in SHAPES:
        a, b = factors(shape, dtype, shares)
        expected, total = dense(a, b, form)
        assert_allclose(expected, a.astype(float) @ b, atol=1e4 * np.finfo(dtype).eps)
        assert total == pytest.approx((expected.astype(float) ** 2).sum(), rel=1e-5)
        for n_parts in 1, 2, 3, 7, 64:
            result, tally = multiply(a, b, form, n_parts)
            assert_array_equal(result, expected)
            assert tally == total


def test_a_formula_that_folds_gets_whole_rows(dtype):
    a, b = factors(SHAPES[4], dtype, (0.2, 1))
    assert_array_equal(*(f(a, b, "nn", with_folds=True)[0] for f in (multiply, dense)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shares", [(0.1, 1), (1, 0.1)], ids=str)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_zero_times_what_is_not_finite_is_still_nan(dtype, form, shares, value):
    a, b = factors(SHAPES[4], dtype, shares)
    a[7, 100], b[128, 332], b[3, 5] = value, value, -value
    result = multiply(a, b, form)[0]
    assert_array_equal(result, dense(a, b, form)[0])
    assert not np.isfinite([*result[7], *result[:, 332], *result[:, 5]]).any()


@pytest.mark.parametrize(
    ("form", "shares"), [*((form, (0.1, 1)) for form in FORMS), ("tn", (1, 0.1))]
)
def test_a_factor_that_is_mostly_zeros_never_reaches_the_dense_tiles(
    dtype, form, shares, monkeypatch
):
    describe = CPURoutine._describe

    def without_dense_tiles(routine, plan):
        describe(routine, plan)
        routine.calls["multiply"] = GIVE_WAY  # which computes nothing

    a, b = factors((256, 200, 256), dtype, shares)
    expected = dense(a, b, form)[0]
    monkeypatch.setattr(CPURoutine, "_describe", without_dense_tiles)
    assert_array_equal(multiply(a, b, form)[0], expected)
