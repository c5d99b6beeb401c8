"""The snake activation of Ziyin, Hartwig and Ueda (2020), which can follow a periodic signal."""

from typing import Any

import numpy as np

import nbmlp


def snake(z: Any, *, frequency: float = 1.0) -> Any:
    return z + np.sin(frequency * z) ** 2 / frequency


@nbmlp.hookimpl
def nbmlp_activations() -> dict[str, Any]:
    return {"snake": snake}
