"""The group lasso, which shrinks all the weights that leave one feature or unit together."""

from typing import Any

import numpy as np

import nbmlp


def group_lasso(W: Any) -> Any:
    return np.sqrt(np.sum(W**2, axis=1))


@nbmlp.hookimpl
def nbmlp_regularizers() -> dict[str, Any]:
    return {"group_lasso": group_lasso}
