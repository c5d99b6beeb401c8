"""Training steps of every kind that a plan must carry, for the planner's and back ends' tests."""

import functools

import numpy as np

from nbmlp.graph.derivatives import gradients
from nbmlp.graph.nodes import BATCH, ONE, SCALAR, Graph, ancestors
from nbmlp.graph.operations import stop_gradient
from nbmlp.graph.planning import plan
from nbmlp.graph.random import SEED, STEP, Random
from nbmlp.graph.symbols import Symbol, scalar
from tests.graph.evaluation import evaluate


class Step:
    """A graph with what one step updates, tallies and emits."""

    def __init__(self, widths, sparse=False):
        self.graph, self.sparse = Graph(), ["X"] * sparse
        self.axes = [f"layer{i}" for i in range(len(widths))]
        self.graph.sizes.update(zip(self.axes, widths, strict=True))
        self.updates, self.tallies, self.outputs = {}, [], {}
        self.rng = Random(self.graph)
        self.x, self.y = (
            Symbol(self.graph, self.graph.node("batch", (), (BATCH, axis), table))
            for table, axis in (("X", self.axes[0]), ("y", self.axes[-1]))
        )

    def input(self, name, shape):
        return Symbol(self.graph, self.graph.input(name, shape))

    def gradient(self, terms, variables):
        nodes = gradients(self.graph, [t.node for t in terms], [v.node for v in variables.values()])
        return {name: Symbol(self.graph, g) for name, g in zip(variables, nodes, strict=True)}

    @functools.cached_property
    def plan(self):
        options = {"tallies": self.tallies, "outputs": self.outputs, "sparse": self.sparse}
        return plan(self.graph, self.updates, **options)

    @property
    def roots(self):
        return [*self.updates.values(), *self.outputs.values(), *self.tallies]

    def random_inputs(self, rng):
        sizes, inputs = self.graph.sizes, {}
        for node in ancestors(self.roots):
            if node.op == "input":
                shape = [sizes[axis] for axis in node.shape]
                inputs[node.detail] = rng.normal(size=shape) / np.sqrt(shape[0] + 1)
        return inputs | self.graph.values | {"rate": 0.05, SEED: 7.0, STEP: 3.0}

    def random_tables(self, rng, n_rows):
        X, y = (rng.normal(size=(n_rows, self.graph.sizes[self.axes[i]])) for i in (0, -1))
        if self.sparse:
            X *= (rng.random(X.shape) < 0.3) * (np.arange(n_rows) % 4 != 1)[:, None]
        return {"X": X, "y": y**2 / y.shape[1]}

    def evaluate(self, inputs, batch):
        """Return the new inputs, the tally and the emitted rows, without a plan."""
        sizes = self.graph.sizes | {BATCH: len(batch["X"])}
        values = iter(evaluate(self.roots, sizes, inputs, batch))
        updated = {name: next(values) for name in self.updates}
        emitted = {name: next(values) for name in self.outputs}
        return inputs | updated, sum(map(np.sum, values)), emitted


def _normalize(z, axis):
    return (z - z.mean(axis, keepdims=True)) / np.sqrt(z.var(axis, keepdims=True) + 0.5)


def _norm(gradient):
    return np.sqrt(sum(np.sum(g**2) for g in gradient.values()))


class Plain(Step):
    """SGD with momentum on a softmax classifier with an L2 penalty."""

    def __init__(self, widths, sparse=False):
        super().__init__(widths, sparse)
        self.layers, weights = range(len(widths) - 1), {}
        for i in self.layers:
            weights[f"W{i}"] = self.input(f"W{i}", (self.axes[i], self.axes[i + 1]))
            weights[f"b{i}"] = self.input(f"b{i}", (ONE, self.axes[i + 1]))
        weights |= self.more_weights()
        x, y = self.batch()
        terms = self.terms(weights, x, y)
        self.tallies = [term.node for term in terms]
        for name, g in self.direction(self.gradient(terms, weights), weights, x, y).items():
            velocity = 0.5 * self.input(f"v{name}", g.node.shape) - scalar(self.graph, "rate") * g
            moved = weights[name] + velocity
            self.updates[name] = (self.constrain(moved) if name[0] == "W" else moved).node
            self.updates[f"v{name}"] = velocity.node

    def terms(self, weights, h, y):
        for i in self.layers[:-1]:
            h = self.hidden(h @ weights[f"W{i}"] + weights[f"b{i}"], h, weights, i)
        z = h @ weights[f"W{self.layers[-1]}"] + weights[f"b{self.layers[-1]}"]
        losses = (np.logaddexp.reduce(z, axis=1) - np.sum(y * z, axis=1)) / z.shape[0]
        return [losses, *(0.01 * self.penalty(weights[f"W{i}"]) for i in self.layers)]

    def more_weights(self):
        return {}

    def batch(self):
        return self.x, self.y

    def hidden(self, z, below, weights, i):
        return np.tanh(z)

    def penalty(self, W):
        return W**2

    def direction(self, gradient, weights, x, y):
        return gradient

    def constrain(self, W):
        return W


class Dropout(Plain):
    def hidden(self, z, below, weights, i):
        return np.where(self.rng.uniform(size=z.shape) < 0.25, 0, np.tanh(z) / 0.75)


class Mixup(Plain):
    def batch(self):
        order, share = self.rng.permutation(self.x.shape[0]), self.rng.uniform()
        return [share * a + (1 - share) * a[order] for a in (self.x, self.y)]


class LearnedSlopes(Plain):
    def more_weights(self):
        shapes = {f"a{i}": (ONE, self.axes[i + 1]) for i in self.layers[:-1]} | {"gain": SCALAR}
        return {name: self.input(name, shape) for name, shape in shapes.items()}

    def hidden(self, z, below, weights, i):
        return weights["gain"] * np.where(z > 0, z, weights[f"a{i}"] * z)


class Skip(Plain):
    def __init__(self, widths, sparse=False):
        super().__init__([widths[0], *[widths[1]] * (len(widths) - 2), widths[-1]], sparse)

    def hidden(self, z, below, weights, i):
        return np.tanh(z) + below if i else np.tanh(z)


class LayerNorm(Plain):
    def hidden(self, z, below, weights, i):
        return np.tanh(_normalize(z, 1))


class BatchNorm(Plain):
    def hidden(self, z, below, weights, i):
        return np.tanh(_normalize(z, 0))


class Clipping(Plain):
    def direction(self, gradient, weights, x, y):
        scale = np.minimum(1, 0.1 / _norm(gradient))
        return {name: g * scale for name, g in gradient.items()}


class SharpnessAware(Plain):
    def direction(self, gradient, weights, x, y):
        scale = 0.05 / _norm(gradient)
        worst = {name: w + scale * gradient[name] for name, w in weights.items()}
        return self.gradient(self.terms(worst, x, y), worst)


class Adversarial(Plain):
    def direction(self, gradient, weights, x, y):
        slope = self.gradient(self.terms(weights, x, y), {"x": x})["x"]
        return self.gradient(self.terms(weights, x + 0.1 * np.tanh(50 * slope), y), weights)


class HessianVector(Plain):
    def direction(self, gradient, weights, x, y):
        along = [g * self.input(f"v{name}", g.node.shape) for name, g in gradient.items()]
        return self.gradient(along, weights)


class MaxNorm(Plain):
    def constrain(self, W):
        return W * np.minimum(1, 0.7 / np.linalg.norm(W, axis=0, keepdims=True))


class RowLasso(Plain):
    def penalty(self, W):
        return np.linalg.norm(W, axis=1)


class ColumnLasso(Plain):
    def penalty(self, W):
        return np.linalg.norm(W, axis=0)


class Entangled(Step):
    """Updates that each need the others' old values, and their own."""

    def __init__(self, widths, sparse=False):
        super().__init__(widths, sparse)
        first, second = self.axes[:2]
        A, B = (self.input(name, (first, second)) for name in "AB")
        S, r = self.input("S", (second, second)), self.input("r", (ONE, second))
        c, s = self.input("c", (first, ONE)), self.input("s", SCALAR)
        new = {
            "A": B @ S + c,
            "B": A * s - r,
            "S": np.tanh(S.T @ S + S @ S.T),
            "r": np.mean(self.x @ A, axis=0, keepdims=True) + r,
            "c": np.max(B, axis=1, keepdims=True) - c,
            "s": s * np.mean(A) + np.min(c) * np.max(r),
        }
        self.updates = {name: value.node for name, value in new.items()}
        self.tallies = [s.node, r.node, c.node, A.node]


class Moves(Step):
    """Every head that is not a product, forwards and backwards, and an emitted table."""

    def __init__(self, widths, sparse=False):
        super().__init__(widths, sparse)
        E = self.input("E", (self.axes[0], self.axes[1]))
        h = E[np.argmax(self.x, axis=1)] + E[-1 - np.argmax(-self.x, axis=1)]
        z = np.concatenate([h[:, ::-2], self.y, h[:, -1:]], axis=1).cumsum(axis=1) / widths[1]
        slope = self.gradient([z**2, h[:, 0]], {"E": E})["E"]
        self.updates = {"E": (E - 0.001 * slope).node}
        self.outputs = {"wide": z.node, "narrow": z[:, 0].node}


class RandomStep(Step):
    """Values of every shape, combined at random. Each is bounded, so errors stay small."""

    def __init__(self, seed, widths, sparse=False, n_values=14):
        super().__init__(widths, sparse)
        self.choices, axes = np.random.default_rng(seed), [ONE, *self.axes[:2]]
        inputs = [self.input(f"{a} by {b}", (a, b)) for a in axes for b in axes]
        values = [*inputs, self.x, self.x @ inputs[5]]
        while len(values) < len(inputs) + n_values:
            a, b = (values[int(len(values) * self.choices.random() ** 0.6)] for _ in "ab")
            if (value := self.combine(a, b)) is not None:
                values.append(np.tanh(value))
        slopes = self.gradient(values[-2:], {w.node.detail: w for w in inputs})
        for w in inputs:
            alike = [v for v in values if v.node.shape == w.node.shape and v is not w]
            if self.choices.random() < 0.6:
                options = [*alike, w + np.tanh(slopes[w.node.detail] / 64)]
                self.updates[w.node.detail] = options[self.choices.integers(len(options))].node
        self.tallies = [value.node for value in values[-3:]]

    def combine(self, a, b):
        (rows, columns), other, axis = a.node.shape, b.node.shape, int(self.choices.integers(2))
        agree = all(
            ONE in pair or pair[0] == pair[1] for pair in zip((rows, columns), other, strict=True)
        )
        match self.choices.integers(11):
            case 0 | 1 if agree:
                return a * b if axis else a - b
            case 2:
                return a.mean(axis, keepdims=True)
            case 3:
                return np.logaddexp.reduce(a, axis, keepdims=True) / 4
            case 4 if columns == other[0]:
                return a @ b / a.count(1)
            case 5 if columns == other[1]:
                return a @ b.T / a.count(1)
            case 6 if rows == other[0]:
                return a.T @ b / a.count(0)
            case 7:
                return a.cumsum(axis=1) / a.count(1)
            case 8:
                return a[self.rng.permutation(a.shape[0])]
            case 9 if columns != BATCH:
                return a[:, -1][:, None]
            case 10 if agree:
                return np.ones_like(a) * stop_gradient(b) + a.indices(axis) / a.count(axis)
        return None


STEPS = [Plain, *Plain.__subclasses__(), Entangled, Moves]


def assert_same_step(actual, expected, tolerance):
    """Compare two triples of inputs, tally and emitted rows."""
    for got, wanted in zip(actual, expected, strict=True):
        if not isinstance(got, dict):
            got, wanted = {"tally": got}, {"tally": wanted}
        for name, value in got.items():
            scale = tolerance * max(1, np.max(np.abs(wanted[name])))
            np.testing.assert_allclose(value, wanted[name], 0, scale, equal_nan=False, err_msg=name)
