"""The four hooks. A plugin implements any of them, under the entry-point group ``nbmlp``."""

from collections.abc import Mapping

import pluggy

from nbmlp.network.parts import Activation, Function, Loss, Optimizer, Regularizer

hookspec = pluggy.HookspecMarker("nbmlp")
hookimpl = pluggy.HookimplMarker("nbmlp")


@hookspec
def nbmlp_activations() -> Mapping[str, Function | Activation] | None:
    """Return activations by name: each a function ``f(z)``, or an `Activation`."""


@hookspec
def nbmlp_losses() -> Mapping[str, Function | Loss] | None:
    """Return losses by name: each a function ``f(y, z)``, or a `Loss`."""


@hookspec
def nbmlp_regularizers() -> Mapping[str, Function | Regularizer] | None:
    """Return regularizers by name: each a penalty ``f(W)``, or a `Regularizer`."""


@hookspec
def nbmlp_optimizers() -> Mapping[str, Function | Optimizer] | None:
    """Return optimizers by name: each ``f(weight, gradient, rate, *state)``, or an `Optimizer`."""
