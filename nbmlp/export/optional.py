"""The packages of the extra ``onnx``, which are imported only when they are used."""

from importlib import import_module
from typing import Any


def require(package: str) -> Any:
    """Import a package, or say how to install it."""
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"Exporting to ONNX needs the package {error.name}, from the extra `onnx`: "
            "pip install 'nbmlp[onnx]'",
            name=error.name,
        ) from error
