"""Built-in losses."""

from typing import Any

from nbmlp.builtins.losses import classification, gaussian, mixture, quantile, regression
from nbmlp.hookspecs import hookimpl


@hookimpl
def nbmlp_losses() -> dict[str, Any]:
    return {
        **classification.LOSSES,
        **regression.LOSSES,
        "gaussian": gaussian.LOSS,
        "gaussian_mixture": mixture.LOSS,
        "quantile": quantile.LOSS,
    }
