import numpy as np
import pytest

from tests.graph import steps
from tests.graph.executor import execute

WIDTHS = 5, 7, 6, 3

# For two hidden layers. Each phase costs a wait for every thread.
MOST_PHASES = {
    **dict.fromkeys([steps.Plain, steps.Dropout, steps.LearnedSlopes, steps.Skip], 2),
    **dict.fromkeys([steps.LayerNorm, steps.HessianVector, steps.RowLasso, steps.ColumnLasso], 2),
    **dict.fromkeys([steps.Mixup, steps.Adversarial, steps.MaxNorm], 3),
    steps.Clipping: 4,
    steps.SharpnessAware: 6,
    steps.BatchNorm: 9,
}


def check_plan(step):
    rng = np.random.default_rng(0)
    inputs, batch = step.random_inputs(rng), step.random_tables(rng, 9)
    expected = step.evaluate(inputs, batch)
    for n_parts in (1, 2, 3, 4):
        steps.assert_same_step(execute(step, inputs, batch, n_parts, rng), expected, 1e-11)


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize("kind", steps.STEPS)
def test_parts_of_a_phase_may_run_in_any_order(kind, sparse):
    for widths in (WIDTHS, (4, 4, 4, 4), (1, 1, 1, 1), (3, 2)):
        check_plan(kind(widths, sparse))


@pytest.mark.parametrize("first_seed", range(0, 200, 25))
def test_random_graphs(first_seed):
    for seed in range(first_seed, first_seed + 25):
        check_plan(steps.RandomStep(seed, (5, 4), sparse=seed % 3 == 0))


@pytest.mark.parametrize(("kind", "most"), MOST_PHASES.items())
def test_phase_count(kind, most):
    assert len(kind(WIDTHS).plan.phase_starts) - 1 <= most


def formulas(step):
    return {call.formula for call in step.plan.calls}


@pytest.mark.parametrize("kind", [steps.Plain, steps.Dropout, steps.LayerNorm, steps.MaxNorm])
def test_formulas_hold_no_size_or_layer_number(kind):
    assert formulas(kind([54, *[32] * 8, 7])) == formulas(kind(WIDTHS))


def test_a_sparse_batch_is_not_made_dense_for_products():
    heads = [call.head[:2] for call in steps.Plain(WIDTHS, sparse=True).plan.calls if call.head]
    assert ("batch", "X") not in heads


def test_a_formula_prints_each_value_with_its_shape_and_arguments():
    first_layer = next(call.formula for call in steps.Plain(WIDTHS).plan.calls if call.formula)
    assert str(first_layer).splitlines() == [
        "by rows:",
        "    v0: rc = head()",
        "    v1: 1c = load(0)",
        "    v2: rc = add(v0, v1)",
        "    v3: rc = tanh(v2)",
        "    v4: rc = store(v3, 1)",
    ]
