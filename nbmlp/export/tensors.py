"""ONNX values of float64 that NumPy's operators work on, for arithmetic outside a network."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nbmlp.export.writer import Writer

_OPERATORS = {
    np.add: "Add",
    np.subtract: "Sub",
    np.multiply: "Mul",
    np.divide: "Div",
    np.maximum: "Max",
    np.minimum: "Min",
    np.absolute: "Abs",
    np.sqrt: "Sqrt",
    np.floor: "Floor",
    np.matmul: "MatMul",
}
_TESTS = {
    np.less: "Less",
    np.greater: "Greater",
    np.greater_equal: "GreaterOrEqual",
    np.equal: "Equal",
    np.isnan: "IsNaN",
}


class Tensor(np.lib.mixins.NDArrayOperatorsMixin):
    """A named value in a writer's graph. A comparison gives 0 or 1."""

    def __init__(self, write: Writer, name: str) -> None:
        self.write, self.name = write, name

    @classmethod
    def cast(cls, write: Writer, name: str) -> "Tensor":
        """Convert a value of any numeric type."""
        return cls(write, write.cast(name, float))

    def _name_of(self, value: Any) -> str:
        is_tensor = isinstance(value, Tensor)
        return value.name if is_tensor else self.write.shared(np.asarray(value, float))

    def apply(self, operator: str, *others: str, **attributes: Any) -> "Tensor":
        return Tensor(self.write, self.write(operator, self.name, *others, **attributes))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        if ufunc is np.floor_divide:
            return np.floor(np.divide(*args))
        if ufunc is np.remainder:
            return args[0] - args[0] // args[1] * args[1]
        names = map(self._name_of, args)
        if ufunc in _TESTS:
            return Tensor.cast(self.write, self.write(_TESTS[ufunc], *names))
        return Tensor(self.write, self.write(_OPERATORS[ufunc], *names))

    def choose(self, yes: Any, no: Any) -> "Tensor":
        """Do ``np.where(self, yes, no)``."""
        condition = self.write.cast(self.name, bool)
        return Tensor(self.write, self.write("Where", condition, *map(self._name_of, (yes, no))))

    def pick(self, table: NDArray[Any]) -> "Tensor":
        """Do ``table[self]``."""
        rows = self.write.cast(self.name, np.int64)
        return Tensor(self.write, self.write("Gather", self._name_of(table), rows))

    def columns(self, places: Any) -> "Tensor":
        """Do ``self[:, places]``."""
        return self.apply("Gather", self.write.constant(np.asarray(places, np.int64)), axis=1)

    def as_column(self) -> "Tensor":
        return self.apply("Unsqueeze", self.write.integers(1))

    def sum_of_rows(self) -> "Tensor":
        return Tensor(self.write, self.write.fold("ReduceSum", self.name, 1))


def side_by_side(tensors: list[Tensor]) -> Tensor:
    first, *others = tensors
    return first.apply("Concat", *(other.name for other in others), axis=1)
