"""A 32-bit integer type for kernels. Numba widens its own to 64 bits, which a GPU must emulate."""

import functools
import operator
from typing import Any

from numba.cuda import types
from numba.cuda.cudadecl import registry
from numba.cuda.cudaimpl import lower
from numba.cuda.datamodel.models import IntegerModel
from numba.cuda.extending import register_model
from numba.cuda.typing.templates import AbstractTemplate, AttributeTemplate

from nbmlp.backends.cuda import records

_ARITHMETIC = "add", "sub", "mul", "floordiv", "and", "or", "lshift", "rshift"
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


class Index(types.Integer):
    """It stays an index beside another or a literal, and becomes an int64 beside any other int."""

    def __init__(self) -> None:
        # Numba's own integers unify with this one through NumPy, so NumPy must know its name.
        super().__init__("intc", bitwidth=32, signed=True)

    def unify(self, typingctx: Any, other: Any) -> Any:
        is_small = isinstance(other, types.IntegerLiteral) and abs(other.literal_value) < 2**31
        if is_small or other == self:
            return self
        return types.int64 if isinstance(other, types.Integer) else None


INDEX = Index()
register_model(Index)(IntegerModel)


@registry.register_attr
class _Fields(AttributeTemplate):
    """Makes ``records.NAME`` a literal, where Numba would make it an int64."""

    key = types.Module(records)

    def generic_resolve(self, module: Any, name: str) -> Any:
        return types.literal(getattr(records, name))


def _declare(name: str, result: Any = None) -> None:
    """Give an operator a signature for indices. Its result is like its operands, by default."""

    class Template(AbstractTemplate):
        prefer_literal = True

        def generic(self, args: Any, kws: Any) -> Any:
            if len(args) != 2 or INDEX not in args:
                return None
            other = args[1] if args[0] == INDEX else args[0]
            common = INDEX.unify(self.context, other)
            return common and (result or common)(common, common)

    registry.register_global(getattr(operator, f"__{name}__"))(Template)


def _compare(symbol: str, context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.icmp_signed(symbol, *args)


for _name in _ARITHMETIC:  # Numba has the code of these for any integer type
    _declare(_name)
    _declare(f"i{_name}")
for _name, _symbol in _COMPARISONS.items():
    _declare(_name, types.boolean)
    lower(getattr(operator, _name), INDEX, INDEX)(functools.partial(_compare, _symbol))
