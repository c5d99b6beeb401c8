"""Running a plan in NumPy, in the least helpful order that its phases allow."""

from itertools import pairwise

import numpy as np

from nbmlp.graph.nodes import BATCH
from nbmlp.graph.operations import OPERATIONS
from tests.graph.evaluation import FOLD, move


class Executor:
    """One step of a plan. Temporaries start as NaN, so a read that comes too early shows."""

    def __init__(self, plan, sizes, inputs, batch):
        self.plan, self.sizes, self.batch = plan, sizes, batch
        self.tally, self.emitted, self.memory = 0.0, {}, {}
        for buffer in plan.buffers:
            start = {"input": inputs, "size": sizes}.get(buffer.kind, {}).get(buffer.name, np.nan)
            self.memory[buffer[:2]] = np.full(self.lengths(buffer.shape), start, float)

    def lengths(self, shape):
        return tuple(self.sizes[axis] for axis in shape)

    @np.errstate(all="ignore")
    def run(self, n_parts, rng):
        for first, last in pairwise(self.plan.phase_starts):
            for part in rng.permutation(n_parts):
                for call in self.plan.calls[first:last]:
                    n = self.sizes[call.shape[call.outer]]
                    share = slice(n * part // n_parts, n * (part + 1) // n_parts)
                    if share.start < share.stop:
                        self.call(
                            call, (slice(None), share) if call.outer else (share, slice(None))
                        )
        return {name: array for (kind, name), array in self.memory.items() if kind == "input"}

    def call(self, call, block):
        shape, head = self.lengths(call.shape), None
        if call.head:
            op, detail, args, result = call.head
            args = [self.memory[buffer[:2]] for buffer in args]
            if op == "emit":
                self.emitted.setdefault(detail, np.full(shape, np.nan))[block] = args[0][block]
            elif op == "batch":
                head = self.batch[detail][block]
            elif op == "sparse_product":
                head = move("product", detail[1], [self.batch[detail[0]], *args], shape)[block]
            else:
                if op == "gather" or op == "scatter":  # other parts' rows may still be NaN
                    args[1] = np.where(np.isnan(args[1]), 0, args[1])
                head = move(op, detail, args, shape)[block]
            if result:
                self.memory[result[:2]][block] = head
        if call.formula:
            self.formula(call, block, head)

    def formula(self, call, block, head):
        values, indices = [], np.indices(self.lengths(call.shape))[:, *block]
        for op, args, varies, detail in call.formula.instructions:
            args = [values[i] for i in args]
            window = tuple(b if on else slice(None) for b, on in zip(block, varies, strict=True))
            shape = [n if on else 1 for n, on in zip(indices.shape[1:], varies, strict=True)]
            if op == "load":
                value = self.memory[call.operands[detail][:2]][window].copy()
            elif op == "store":
                value = self.memory[call.operands[detail][:2]][window] = args[0]
            elif op == "tally":
                value = self.tally = self.tally + np.broadcast_to(args[0], shape).sum()
            elif op == "head":
                value = head
            elif op == "constant":
                value = np.float64(detail)
            elif op == "index":
                value = indices[detail][: shape[0], : shape[1]] * 1.0
            elif op in FOLD:
                whole = np.broadcast_to(args[0], indices.shape[1:])
                value = FOLD[op](whole, axis=1 - call.outer, keepdims=True)
            else:
                value = OPERATIONS[op].evaluate(*args)
            values.append(value)


def execute(step, inputs, batch, n_parts, rng):
    """Return the new inputs, the tally and the emitted rows."""
    sizes = step.graph.sizes | {BATCH: len(batch["X"])}
    executor = Executor(step.plan, sizes, inputs, batch)
    return inputs | executor.run(n_parts, rng), executor.tally, executor.emitted
