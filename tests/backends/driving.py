"""Running steps and elementwise functions on any back end."""

import numpy as np
from scipy import sparse

from nbmlp.graph.nodes import ONE, Graph
from nbmlp.graph.planning import plan
from nbmlp.graph.random import STEP
from nbmlp.graph.symbols import Symbol
from tests.graph.steps import assert_same_step


class Trial:
    """Random inputs, tables and batches for a step, which both dtypes hold exactly."""

    def __init__(self, step, batch_size, n_rows):
        rng = np.random.default_rng(0)
        self.step, self.batch_size = step, batch_size
        self.inputs, self.tables = (
            {name: np.asarray(value, np.float32).astype(float) for name, value in values.items()}
            for values in (step.random_inputs(rng), step.random_tables(rng, n_rows + 3))
        )
        self.rows = rng.permutation(n_rows + 3)[:n_rows]
        numbers = np.arange(-(-n_rows // batch_size))
        self.per_step = {"rate": 0.05 / (1 + numbers), STEP: numbers}

    def expected(self):
        inputs, total, emitted = self.inputs, 0.0, []
        for i, start in enumerate(range(0, len(self.rows), self.batch_size)):
            rows = self.rows[start : start + self.batch_size]
            inputs, tally, outputs = self.step.evaluate(
                inputs | {name: values[i] for name, values in self.per_step.items()},
                {name: table[rows] for name, table in self.tables.items()},
            )
            total, emitted = total + tally, [*emitted, outputs]
        return inputs, total, {name: np.vstack([e[name] for e in emitted]) for name in emitted[0]}

    def run(self, workspace, to_sparse=sparse.csr_array):
        step, dtype = self.step, workspace.dtype
        routine = workspace.load(step.plan, self.batch_size, list(self.per_step))
        workspace.write(self.inputs)
        for name, table in self.tables.items():
            table = table.astype(dtype)
            workspace.bind(name, to_sparse(table) if name in step.sparse else table)
        framed = {
            name: np.full((len(self.rows) + 2, step.graph.sizes[node.shape[1]] + 2), -7, dtype)
            for name, node in step.outputs.items()
        }
        for name, frame in framed.items():
            workspace.bind(name, frame[1:-1, 1:-1])
        routine.run(self.rows, self.per_step)
        assert routine.n_steps_run == len(self.per_step[STEP])
        for frame in framed.values():
            assert (frame[[0, -1]] == -7).all()
            assert (frame[:, [0, -1]] == -7).all()
        emitted = {name: frame[1:-1, 1:-1] for name, frame in framed.items()}
        return {name: workspace.read(name) for name in step.updates}, routine.take_tally(), emitted

    def check(self, workspace, **options):
        tolerance = 2e-4 if workspace.dtype == np.float32 else 1e-11
        assert_same_step(self.run(workspace, **options), self.expected(), tolerance)


def compute(open_workspace, dtype, functions, arguments):
    """Apply each function to its own list of vectors, all in one plan."""
    graph, updates, inputs = Graph(), {}, {}
    shape = ONE, graph.axis(len(arguments[0][0]))
    for i, (function, vectors) in enumerate(zip(functions, arguments, strict=True)):
        named = {f"{i}/{j}": vector for j, vector in enumerate(vectors)}
        result = function(*(Symbol(graph, graph.input(name, shape)) for name in named))
        updates[str(i)], inputs = result.node, inputs | named
    workspace = open_workspace(dtype, graph.sizes)
    routine = workspace.load(plan(graph, updates), 1)
    workspace.write(inputs)
    routine.run(np.arange(1))
    return [workspace.read(name)[0] for name in updates]
