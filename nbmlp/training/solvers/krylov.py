"""Truncated conjugate gradients, for a step that lowers a damped quadratic model."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nbmlp.training.flat import Vector

_MOST_PRODUCTS = 100


class Proposal(NamedTuple):
    """A step, and the undamped model's first and second derivatives along it."""

    step: Vector
    slope: float
    curvature: float

    def predicted_fall(self, length: float) -> float:
        return -length * (self.slope + 0.5 * length * self.curvature)


def dot(a: Vector, b: Vector) -> float:
    # Not BLAS, whose threads would compete with ours and whose sums depend on their number.
    return float(np.einsum("i,i->", a, b))


def propose_step(product: Callable[[Vector], Vector], gradient: Vector, damping: float) -> Proposal:
    """Solve ``(G + damping * I) step = -gradient`` roughly, where `product` multiplies by G."""
    step, residual, direction = np.zeros_like(gradient), -gradient, -gradient
    squared = dot(residual, residual)
    # A tolerance that shrinks with the gradient makes the convergence superlinear.
    enough = squared * min(0.01, math.sqrt(squared))
    for iteration in range(_MOST_PRODUCTS):
        # Products may be in float32, whose range a direction of unit length stays within.
        norm = math.sqrt(dot(direction, direction))
        image = product(direction / norm) * norm + damping * direction
        curvature = dot(direction, image)
        if not 0 < curvature < math.inf:  # the model has no minimum along this direction
            if iteration == 0:
                return Proposal(direction / damping, -squared / damping, 0.0)
            break
        step += squared / curvature * direction
        residual = residual - squared / curvature * image
        previous, squared = squared, dot(residual, residual)
        if squared <= enough:
            break
        direction = residual + squared / previous * direction
    slope = dot(gradient, step)
    return Proposal(step, slope, -slope - dot(residual, step) - damping * dot(step, step))
