"""The packages of the extra ``onnx``, which are imported only when they are used."""

from importlib import import_module
from typing import Any

import sklearn


def require(package: str) -> Any:
    """Import a package, or say how to install a version that works."""
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"Exporting to ONNX needs the package {error.name}, from the extra `onnx`: "
            "pip install 'nbmlp[onnx]'",
            name=error.name,
        ) from error
    except ImportError as error:
        raise ImportError(
            f"{package} cannot be imported beside scikit-learn {sklearn.__version__} and the other "
            f"installed packages: {error}. The extra `onnx` installs versions that work together: "
            "pip install 'nbmlp[onnx]'",
            name=package,
        ) from error
