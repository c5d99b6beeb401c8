"""A list of ONNX nodes and constants under construction, as plain data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.export.optional import require

OLDEST_OPSET = 13
_REDUCE_MAX_TAKES_AXES = 18  # as an input; before this opset they were an attribute


class Call(NamedTuple):
    """One ONNX node."""

    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


def element_type(dtype: Any) -> int:
    """Give ONNX's number for a NumPy type."""
    return int(require("onnx").helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Writer:
    """Collects nodes that compute in one float type. No name holds any user's text.

    Parameters
    ----------
    X : str
        The name of the matrix that a network reads.
    unique : callable
        Turns a name into one that the surrounding graph does not use.
    """

    def __init__(self, X: str, dtype: Any, opset: int, unique: Callable[[str], str] = str) -> None:
        if opset < OLDEST_OPSET:
            raise ValueError(f"nbmlp needs ONNX opset {OLDEST_OPSET} or later, not {opset}.")
        self.X, self.dtype, self.opset, self.unique = X, np.dtype(dtype), opset, unique
        self.calls: list[Call] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self._shared: dict[tuple[tuple[int, ...], bytes], str] = {}

    def __call__(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        output = output or self.unique(f"{operator}_{len(self.calls)}")
        self.calls.append(Call(operator, list(inputs), output, attributes))
        return output

    def constant(self, array: NDArray[Any]) -> str:
        self.constants[name := self.unique(f"constant_{len(self.constants)}")] = array
        return name

    def shared(self, array: NDArray[np.float64]) -> str:
        """Add a constant, unless an equal one has been added in this way."""
        if (key := (array.shape, array.tobytes())) not in self._shared:
            self._shared[key] = self.constant(array)
        return self._shared[key]

    def floats(self, values: Any) -> str:
        with np.errstate(over="ignore"):
            return self.constant(np.asarray(values, self.dtype))

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def cast(self, x: str, dtype: Any) -> str:
        return self("Cast", x, to=element_type(dtype))

    def fold(self, operator: str, x: str, axis: int) -> str:
        """Reduce along an axis, and keep it."""
        if operator == "ReduceMax" and self.opset < _REDUCE_MAX_TAKES_AXES:
            return self(operator, x, axes=[axis])
        return self(operator, x, self.integers(axis))

    def n_rows(self) -> str:
        """Measure the batch, as a vector of one integer."""
        return self("Gather", self("Shape", self.X), self.integers(0))
