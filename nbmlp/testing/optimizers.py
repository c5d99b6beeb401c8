"""Checking an optimizer, by taking a few steps both compiled and in NumPy."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from nbmlp.backends.placement import Placement
from nbmlp.estimators.optimizing import chooser
from nbmlp.graph.nodes import ONE, Graph
from nbmlp.graph.planning import plan
from nbmlp.network.parameters import GRADIENT, Parameter, Weights
from nbmlp.network.rules import RATE, STEP_NUMBER, state_names, trace_rule
from nbmlp.testing.comparison import ContractError
from nbmlp.training.optimizers import evaluate, split

_SIZES = {ONE: 1, "narrow": 5, "wide": 19}
_OUTPUT_LAYER = 2
_PARAMETERS = (
    Parameter("a wide matrix", ("narrow", "wide"), "matrix", "", 0),
    Parameter("a bias", (ONE, "wide"), "bias", "", 0),
    Parameter("a tall matrix", ("wide", "narrow"), "matrix", "", 1),
    Parameter("the output's matrix", ("narrow", "wide"), "matrix", "", _OUTPUT_LAYER),
)
_N_STEPS, _RATE = 5, 0.01
_TOLERANCES = {"float64": 1e-9, "float32": 2e-3}  # of the distance moved
_EXTREMES = 0.0, 1e-30, 1e4  # factors for the gradients


def check_optimizer(optimizer: Any, device: str = "cpu") -> list[str]:
    """Check an optimizer. It must go downhill, and stay finite for gradients from 0 to ±10,000.

    Parameters
    ----------
    optimizer : str, callable or Optimizer
    device : str, default="cpu"
        Where to run the compiled part.

    Returns
    -------
    list of str
        The checks that it passed.
    """
    steps, passed = _Steps(optimizer, Placement.parse(device, n_jobs=1)), []
    start, gradients = _drawn(0), [_drawn(1 + step) for step in range(_N_STEPS)]
    expected = steps.in_numpy(start, gradients)
    for dtype, tolerance in _TOLERANCES.items():
        where = f"{steps.label}, {dtype}"
        for name, got in steps.compiled(start, gradients, dtype).items():
            error = np.abs(got - expected[name]).max()
            if not error <= tolerance * max(np.abs(expected[name] - start[name]).max(), _RATE):
                raise ContractError(f"{where}: {name} differs from NumPy's by {error:.3g}.")
        for factor in _EXTREMES:
            scaled = [{name: factor * g for name, g in each.items()} for each in gradients]
            for name, got in steps.compiled(start, scaled, dtype).items():
                if not np.isfinite(got).all():
                    raise ContractError(
                        f"{where}: {name} is not finite after gradients of about {factor:g}. "
                        "Add a small number to each divisor."
                    )
        passed.append(f"steps, {dtype}: values, direction, extreme gradients")
    origin = {name: np.zeros_like(weight) for name, weight in start.items()}
    moved = steps.in_numpy(origin, [gradients[0]] * _N_STEPS)
    for name, change in moved.items():
        if np.sum(change * gradients[0][name]) > 0:
            raise ContractError(f"{steps.label}: {name} goes uphill. Subtract the step.")
    if all(np.array_equal(expected[name], start[name]) for name in start):
        raise ContractError(f"{steps.label}: no weight moves.")
    return passed


def _drawn(seed: int) -> Weights:
    """Draw an array for each parameter, of numbers that float32 holds exactly."""
    rng = np.random.default_rng(seed)
    shapes = {p.name: [_SIZES[axis] for axis in p.shape] for p in _PARAMETERS}
    return {k: rng.standard_normal(shape, np.float32).astype(float) for k, shape in shapes.items()}


class _Steps:
    """Takes an optimizer's steps from some weights, along given gradients."""

    def __init__(self, optimizer: Any, placement: Placement) -> None:
        self._choose, self._placement = chooser(optimizer, None, _OUTPUT_LAYER), placement
        self.label = self._choose(_PARAMETERS[0]).label
        self._rule = trace_rule({}, _PARAMETERS, _SIZES, _OUTPUT_LAYER, self._choose)
        for_kernels, self._for_host = split(self._rule)
        graph = Graph()
        self._plan = plan(graph, graph.thaw(for_kernels))

    def compiled(self, start: Weights, gradients: Sequence[Weights], dtype: str) -> Weights:
        rule = self._rule
        with contextlib.closing(self._placement.open(dtype, rule.sizes)) as workspace:
            routine = workspace.load(self._plan, 1)
            workspace.write(rule.values | start)
            for step, gradient in enumerate(gradients, 1):
                known = rule.values | {RATE: _RATE, STEP_NUMBER: step}
                workspace.write(evaluate(self._for_host, known))
                workspace.write({p.key(GRADIENT): gradient[p.name] for p in _PARAMETERS})
                routine.run(np.arange(1))
            return {name: workspace.read(name) for name in start}

    @np.errstate(all="ignore")  # np.where evaluates both of its branches
    def in_numpy(self, start: Weights, gradients: Sequence[Weights]) -> Weights:
        moved = {}
        for parameter in _PARAMETERS:
            optimizer, weight = self._choose(parameter), start[parameter.name].copy()
            state = [np.zeros_like(weight) for _ in state_names(optimizer)]
            context = {"layer": parameter.layer, "is_output": parameter.layer == _OUTPUT_LAYER}
            for step, gradient in enumerate(gradients, 1):
                arguments = weight, gradient[parameter.name].copy(), _RATE, *state
                results = optimizer.call(optimizer.part.function, *arguments, step=step, **context)
                weight, *state = results if isinstance(results, tuple) else (results,)
            moved[parameter.name] = weight
        return moved
