"""What to compare for each kind of part."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from nbmlp import registry
from nbmlp.graph.random import Means
from nbmlp.network.activations import activate
from nbmlp.network.bound import Bound, is_random, n_extra_columns, n_pieces
from nbmlp.network.description import count_outputs
from nbmlp.network.objective import Objective
from nbmlp.network.parts import Activation, Function, Loss, Optimizer, Part, Regularizer
from nbmlp.network.tracer import Symbols, Tracer, sample_losses
from nbmlp.testing.comparison import N_ROWS, Array, Call, Case, ContractError, Input, compare
from nbmlp.testing.optimizers import check_optimizer

_WIDTH = 19  # more than any vector holds, and a multiple of none
_N_TARGETS = 5
_LINK_LIMIT = 30.0  # the raw outputs that a loss with an exponential link must survive


def check_part(part: Part, device: str = "cpu") -> list[str]:
    """Check a part of any kind, and name the checks that it passed."""
    if isinstance(part, Optimizer):
        return check_optimizer(part, device)
    if isinstance(part, Activation):
        return check_activation(part, device)
    return check_loss(part, device) if isinstance(part, Loss) else check_regularizer(part, device)


def check_activation(activation: Any, device: str = "cpu") -> list[str]:
    """Check an activation. It must stay finite for inputs of up to ±10,000.

    One that takes `rng` is checked both as it trains and as it predicts.

    Parameters
    ----------
    activation : str, callable or Activation
    device : str, default="cpu"
        Where to run the compiled part.

    Returns
    -------
    list of str
        The checks that it passed.
    """
    part = registry.bind(Activation, activation)
    z = [Input(f"z{i + 1}", _normal(_WIDTH, seed=i)) for i in range(n_pieces(part))]

    def trace(tracer: Tracer, learned: Symbols, *z: Any) -> tuple[Any]:
        return (activate(tracer, part, z, learned, 0, tracer.rng),)

    cases = [Case("activation", part, z, _calling(part.part.function), trace)]
    if combine := part.part.combine:
        W, b = _normal(_WIDTH, _N_TARGETS), _normal(_WIDTH, 1)
        inputs = [
            Input("x", _normal(_N_TARGETS)),
            Input("W", W, True, False),
            Input("b", b, True, False),
        ]
        cases.append(Case("combine", part, inputs, _calling(combine)))
    if is_random(part):
        cases += [
            dataclasses.replace(case, name=f"{case.name} in prediction", rng=Means)
            for case in cases
        ]
    return [check for case in cases for check in compare(case, device)]


def check_loss(loss: Any, device: str = "cpu") -> list[str]:
    """Check a loss and its link.

    It must stay finite for raw outputs of up to ±10,000; or ±30 if it is a regression loss with a
    link, or does not say which task it is for.

    Parameters
    ----------
    loss : str, callable or Loss
    device : str, default="cpu"
        Where to run the compiled part.

    Returns
    -------
    list of str
        The checks that it passed.
    """
    part, passed = registry.bind(Loss, loss), []
    task, link = part.part.task, part.part.link
    limit = 1e4 if task == "classification" or (task == "regression" and not link) else _LINK_LIMIT

    n_extra = n_extra_columns(part)

    def run(call: Call, rng: Any, y: Array, z: Array) -> tuple[Array]:
        y, *extra = np.hsplit(y, range(y.shape[1] - n_extra, y.shape[1]))
        return (np.reshape(call(part.part.function, y, z, *extra), (N_ROWS, -1)).sum(axis=1),)

    def trace(tracer: Tracer, learned: Symbols, y: Any, z: Any) -> tuple[Any]:
        return (sample_losses(tracer, part, y, z, learned),)

    for name, y, multiclass in _targets(part):
        z = Input("z", _normal(count_outputs(part, y.shape[1], multiclass)))
        inputs = [Input("y", _with_extra_columns(part, y, z.value), is_free=False), z]
        passed += compare(Case(name, part, inputs, run, trace, multiclass, limit), device)
        if link:
            case = Case(f"{name} link", part, [z], _calling(link), None, multiclass, limit, False)
            passed += compare(case, device)
    return passed


def check_regularizer(regularizer: Any, device: str = "cpu") -> list[str]:
    """Check each method of a regularizer. They must stay finite for inputs of up to ±10,000.

    Parameters
    ----------
    regularizer : str, callable or Regularizer
    device : str, default="cpu"
        Where to run the compiled part.

    Returns
    -------
    list of str
        The checks that it passed.
    """
    part, passed = registry.bind(Regularizer, regularizer), []
    W = Input("W", _normal(_WIDTH, _N_TARGETS), is_batch=False)
    x, y = Input("x", _normal(_N_TARGETS)), Input("y", _normal(_WIDTH), is_free=False)
    weight = Input("sample_weight", abs(_normal(1)), is_free=False)
    for name, inputs in {
        "penalty": [W],
        "constrain": [W],
        "perturb_hidden": [Input("h", _normal(_WIDTH))],
        "perturb_batch": [x, y, weight],
        "gradient": [W, x, y],
    }.items():
        if method := part.part.method(name):
            case = Case(name, part, inputs, _calling(method, name.startswith("perturb")))
            case.has_derivatives = name in ("penalty", "perturb_hidden")
            if name == "gradient":
                case.run = functools.partial(_gradient_in_numpy, method)
                case.trace = functools.partial(_traced_gradient, part, method)
            passed += compare(case, device)
    return passed


def _normal(n_columns: int, n_rows: int = N_ROWS, seed: int = 0) -> Array:
    """Draw numbers that float32 holds exactly, so that both types see the same input."""
    rng = np.random.default_rng([n_columns, n_rows, seed])
    return (1.5 * rng.standard_normal((n_rows, n_columns), np.float32)).astype(float)


def _calling(function: Function, with_rng: bool = False) -> Function:
    def run(call: Call, rng: Any, *inputs: Any) -> tuple[Any, ...]:
        result = call(function, *inputs, *[rng] * with_rng)
        return result if isinstance(result, tuple) else (result,)

    return run


@np.errstate(all="ignore")
def _with_extra_columns(loss: Bound[Loss], y: Array, z: Array) -> Array:
    """Add the columns that a loss does not predict: flags, or if it cannot take 0, exposures."""
    flags = [np.arange(N_ROWS)[:, None] % 2.0] * n_extra_columns(loss)
    if (
        flags
        and not np.isfinite(loss.call(loss.part.function, y, z, *flags, multiclass=False)).all()
    ):
        flags = [flag + 0.5 for flag in flags]
    return np.hstack([y, *flags])


def _targets(loss: Bound[Loss]) -> Iterator[tuple[str, Array, bool]]:
    """Make targets that the loss should take: a name, y, and whether that is multiclass."""
    rng, task = np.random.default_rng(0), loss.part.task
    if task == "classification":
        one_hot = np.eye(_N_TARGETS)[np.arange(N_ROWS) % _N_TARGETS]
        yield "multiclass loss", one_hot, True
        count = loss.part.n_outputs
        if count is None or loss.call(count, 1, multiclass=False) > 0:  # it may need more classes
            yield "binary loss", one_hot[:, :1], False
    elif task is None and loss.part.valid_targets is None:
        yield "loss", rng.dirichlet(np.ones(_N_TARGETS), N_ROWS), True  # these suit either task
    else:
        pool = np.r_[rng.normal(0, 2, 20), rng.uniform(size=10), np.arange(5)][:, None]
        if loss.part.valid_targets:
            pool = pool[np.asarray(loss.call(loss.part.valid_targets, pool), bool).ravel()]
        if len(pool) == 0:
            raise ContractError(f"{loss.label}: `valid_targets` accepts no ordinary target.")
        yield "loss", rng.choice(pool.ravel(), (N_ROWS, _N_TARGETS)), False


class _LeastSquares:
    """The `Objective` of a linear model, on arrays."""

    def gradient(self, weights: Symbols, x: Array, y: Array) -> Symbols:
        return {"coef/0": x.T @ (x @ weights["coef/0"] - y)}

    def input_gradient(self, weights: Symbols, x: Array, y: Array) -> Array:
        return (x @ weights["coef/0"] - y) @ weights["coef/0"].T


def _gradient_in_numpy(
    method: Function, call: Call, rng: Any, W: Array, *batch: Array
) -> tuple[Array]:
    return (call(method, _LeastSquares(), {"coef/0": W}, *batch)["coef/0"],)


def _traced_gradient(
    part: Bound[Regularizer],
    method: Function,
    tracer: Tracer,
    learned: Symbols,
    W: Any,
    *batch: Any,
) -> tuple[Any]:
    objective = Objective(tracer, lambda weights, x, y: [0.5 * (x @ weights["coef/0"] - y) ** 2])
    return (tracer.call(part, method, objective, {"coef/0": W}, *batch, weights=learned)["coef/0"],)
