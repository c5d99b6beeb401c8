"""What every back end must do, through `nbmlp.backends.interface` alone."""

import numpy as np
import pytest
from scipy import sparse

from nbmlp.backends.cuda import routines
from nbmlp.graph.nodes import SCALAR
from tests.backends.driving import Trial
from tests.graph import steps

pytestmark = pytest.mark.usefixtures("guarded_memory")

# Widths, batch size and rows: ones, vector widths and their neighbours, primes, and sizes beyond
# any block. All but the first two end on a short batch.
SIZES = [
    ((1, 1, 1, 1), 1, 2),
    ((8, 16, 32, 4), 16, 32),
    ((7, 9, 15, 17), 17, 35),
    ((3, 31, 33, 2), 7, 10),
    ((13, 65, 63, 5), 37, 71),
    ((1031, 5, 613, 131), 11, 14),
    ((5, 293, 3, 2), 601, 700),
]
# The simulator's tiles are 4 x 32 and 16 x 8. These span its blocks, and end on a short batch.
TINY = {np.float32: [((3, 9, 2), 5, 7)], np.float64: [((1, 1, 2, 1), 2, 3)]}


def sizes_for(open_workspace, dtype):
    return TINY[dtype] if open_workspace.is_simulated else SIZES


@pytest.mark.parametrize("kind", steps.STEPS)
def test_steps_on_awkward_sizes(open_workspace, dtype, kind):
    for widths, batch_size, n_rows in sizes_for(open_workspace, dtype):
        step = kind(widths)
        Trial(step, batch_size, n_rows).check(open_workspace(dtype, step.graph.sizes))


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs(open_workspace, seed):
    dtype = (np.float32, np.float64)[seed % 2]
    sizes = [((5, 17), 9, 13), ((67, 3), 33, 34)]
    for widths, batch_size, n_rows in [((3, 9), 5, 6)] if open_workspace.is_simulated else sizes:
        step = steps.RandomStep(seed, widths, sparse=seed % 3 == 0, n_values=10)
        Trial(step, batch_size, n_rows).check(open_workspace(dtype, step.graph.sizes))


def with_long_indices(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def with_duplicates(X):
    X = sparse.csr_array(X)
    arrays = np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), 2 * X.indptr
    return sparse.csr_array(arrays, shape=X.shape)


@pytest.mark.parametrize("to_sparse", [sparse.csr_array, with_long_indices, with_duplicates])
@pytest.mark.parametrize("kind", [steps.Plain, steps.Adversarial, steps.RowLasso])
def test_sparse_tables(open_workspace, dtype, kind, to_sparse):
    for widths, batch_size, n_rows in sizes_for(open_workspace, dtype):
        step = kind(widths, sparse=True)
        workspace = open_workspace(dtype, step.graph.sizes)
        Trial(step, batch_size, n_rows).check(workspace, to_sparse=to_sparse)


def test_a_sparse_table_with_no_entries(open_workspace, dtype):
    trial = Trial(steps.Plain((5, 4, 4, 3), sparse=True), 4, 9)
    trial.tables["X"] *= 0
    trial.check(open_workspace(dtype, trial.step.graph.sizes))


def test_more_steps_than_one_run_takes(open_workspace, monkeypatch):
    if open_workspace.is_simulated:
        monkeypatch.setattr(routines, "_MOST_STEPS", 4)
    trial = Trial(steps.Step((2, 2)), 1, 11 if open_workspace.is_simulated else 5000)
    total = trial.step.input("total", SCALAR)
    trial.step.updates["total"] = (total + trial.step.input("rate", SCALAR)).node
    trial.inputs["total"] = 0.0
    inputs, _, _ = trial.run(open_workspace(np.float64, trial.step.graph.sizes))
    assert inputs["total"].item() == pytest.approx(trial.per_step["rate"].sum(), rel=1e-12)


def test_routines_share_inputs_but_not_tallies(open_workspace):
    trial = Trial(steps.Plain((5, 4, 4, 3)), 4, 9)
    workspace = open_workspace(np.float64, trial.step.graph.sizes)
    weights = trial.run(workspace)[0]["W0"]
    second = workspace.load(trial.step.plan, 6, ["rate"])
    np.testing.assert_array_equal(workspace.read("W0"), weights)
    assert second.take_tally() == 0
    second.run(trial.rows[:0], {"rate": []})
    assert second.n_steps_run == 0
    second.run(trial.rows, {"rate": [0.1, 0.1]})
    assert (workspace.read("W0") != weights).all()
    assert second.take_tally() != 0
    assert second.take_tally() == 0


UNSORTED = sparse.csr_array((np.ones(2), [3, 1], [0] + [2] * 9), shape=(9, 5))


@pytest.mark.parametrize(
    ("is_sparse", "table", "rows"),
    [
        (False, np.ones((9, 5)), [9]),
        (False, np.ones((9, 5)), [-1]),
        (False, np.ones((9, 4)), [0]),
        (False, np.ones((9, 5), np.float32), [0]),
        (False, np.ones((9, 5), order="F"), [0]),
        (False, sparse.csr_array(np.ones((9, 5))), [0]),
        (True, sparse.csc_array(np.ones((9, 5))), [0]),
        (True, sparse.coo_array(np.ones((9, 5))), [0]),
        (True, UNSORTED, [0]),
        (True, np.ones((9, 5)), [0]),
    ],
)
def test_a_table_that_does_not_suit_the_plan_is_refused(open_workspace, is_sparse, table, rows):
    step = steps.Plain((5, 4, 4, 3), is_sparse)
    workspace = open_workspace(np.float64, step.graph.sizes)
    routine = workspace.load(step.plan, 4)
    workspace.bind("y", np.ones((20, 3)))

    def run():
        workspace.bind("X", table)
        routine.run(np.array(rows))

    with pytest.raises(ValueError, match="table X"):
        run()
