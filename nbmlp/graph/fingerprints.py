"""Hashing all that Numba would compile into a function, without importing Numba."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from importlib.util import MAGIC_NUMBER
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

# What these define changes only with their versions, which the compile cache has in its keys.
_LIBRARIES = frozenset({"builtins", "cmath", "math", "numba", "numpy", "operator", "_operator"})
_DATA = bool, int, float, complex, str, bytes, type(None), tuple, frozenset, np.ndarray, np.generic
_BYTECODE = MAGIC_NUMBER.hex()  # its version
_CODE_DIGITS, _IDENTITY_DIGITS = 24, 8


class Fingerprint(NamedTuple):
    """The name of a function's code.

    Attributes
    ----------
    key : str
        The version of Python's bytecode, and a hash of the code and of all that it reads. Its last
        digits tell apart `opaque` objects.
    opaque : list
        What the code reads that cannot be hashed, such as a C function.
    """

    key: str
    opaque: list[Any]


def fingerprint(function: Callable[..., Any]) -> Fingerprint:
    seen: set[Any] = set()
    met: list[Any] = []
    outline = list(_describe(function, (), seen, met))
    details: list[Any] = []
    first_places: dict[int, int] = {}
    for place, value in enumerate(met):  # which grows, as hidden functions are described
        details += _details(value)
        first_place = first_places.setdefault(id(value), place) if callable(value) else place
        details.append(first_place)  # two functions may have one name
        for hidden in _hidden_functions(value) if first_place == place else ():
            details += _describe(hidden, (), seen, met)
    opaque = [value for value in met if not _is_hashable(value)]
    identities = _hash([id(value) for value in opaque], _IDENTITY_DIGITS)
    return Fingerprint(_BYTECODE + _hash(outline + details, _CODE_DIGITS) + identities, opaque)


def portable(key: str) -> str:
    """Keep the part of a key that is the same in every process."""
    return key[:-_IDENTITY_DIGITS]


def is_from_this_python(key: str) -> bool:
    return key.startswith(_BYTECODE)


def plain(function: Any) -> Any:
    """Return the Python function of a jitted one, and anything else as it is."""
    return getattr(function, "py_func", function)


def names_in(code: CodeType) -> tuple[str, ...]:
    """List the globals and attributes that some code, or a function within it, may read."""
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return (*code.co_names, *(name for constant in inner for name in names_in(constant)))


def is_from_library(value: Any) -> bool:
    if isinstance(value, np.ufunc):
        return vars(np).get(value.__name__) is value
    value = getattr(value, "__wrapped__", value)  # a `cfunc` is Numba's object, and a user's code
    module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return str(module).partition(".")[0] in _LIBRARIES


def is_jitted(value: Any) -> bool:
    return type(value).__name__ == "CPUDispatcher"


def is_vectorized(value: Any) -> bool:
    return type(value).__name__ == "DUFunc"


def declared_signatures(helper: Any) -> list[Any]:
    """List the signatures of a jitted or vectorized function, unless it infers them."""
    if is_vectorized(helper):
        return list(helper._dispatcher.overloads) if helper._frozen else []
    return [] if helper._can_compile else helper.nopython_signatures


def overloads(function: Any) -> list[Any]:
    """List Numba's templates for a function that has an `overload` or is `register_jitable`."""
    typing = sys.modules.get("numba.core.typing.templates")
    if typing is None or is_from_library(function):
        return []
    kinds = [kind for known, kind in typing.builtin_registry.globals if known is function]
    templates = [template for kind in kinds for template in getattr(kind, "templates", ())]
    return [template for template in templates if hasattr(template, "_overload_func")]


def _hash(items: list[Any], n_digits: int) -> str:
    return hashlib.sha256(repr(items).encode()).hexdigest()[:n_digits]


def _describe(value: Any, names: tuple[str, ...], seen: set[Any], met: list[Any]) -> Iterator[Any]:
    """Yield a value's outline, and add its pieces to `met`. A module gives only its `names`."""
    met.append(value)
    value = plain(value)
    if inspect.isfunction(value) and id(value) not in seen:
        seen.add(id(value))
        names = names_in(value.__code__)
        used = [value.__globals__[name] for name in names if name in value.__globals__]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        yield from _describe((value.__code__, value.__defaults__, *cells, *used), names, seen, met)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        yield from _describe(value.co_consts, names, seen, met)
    elif inspect.ismodule(value):
        yield value.__name__
        for name in names:
            member = vars(value).get(name)
            if member is not None and (id(value), name) not in seen:
                seen.add((id(value), name))
                yield from _describe(member, names, seen, met)
    elif isinstance(value, tuple):
        yield len(value)
        for item in value:
            yield from _describe(item, names, seen, met)
    elif isinstance(value, np.ndarray):
        yield value.dtype.str, value.shape, value.tobytes()
    elif isinstance(value, frozenset):
        yield sorted(map(repr, value))
    else:
        yield getattr(value, "__name__", None) or repr(value)


def _details(value: Any) -> list[Any]:
    """List what shapes a value's code, and its outline leaves out."""
    if is_jitted(value) or is_vectorized(value):
        dispatcher = value._dispatcher if is_vectorized(value) else value
        options = dispatcher.targetoptions.items()
        ordered = {name: sorted(x) if isinstance(x, set) else x for name, x in options}
        return [sorted(ordered.items()), dispatcher.locals, declared_signatures(value)]
    if isinstance(value, CodeType):
        return [value.co_varnames, value.co_argcount, value.co_exceptiontable]
    if isinstance(value, np.ndarray | np.generic):
        return [value.dtype.descr, value.tobytes() if isinstance(value, np.generic) else None]
    if isinstance(value, tuple):
        return [getattr(value, "_fields", None)]
    return [getattr(value, "__module__", None)] if is_from_library(value) else []


def _hidden_functions(value: Any) -> list[Any]:
    """List the functions that Numba compiles for a value, and its outline leaves out."""
    if is_vectorized(value):
        return [value._dispatcher.py_func]
    return [template._overload_func for template in overloads(value)] if callable(value) else []


def _is_hashable(value: Any) -> bool:
    if is_jitted(value) or is_vectorized(value) or is_from_library(value):
        return True
    if inspect.ismodule(value):
        return "__getattr__" not in vars(value)
    if inspect.isfunction(value):  # an overload is any Python, which may read anything
        return not overloads(value)
    return isinstance(value, (*_DATA, CodeType, np.dtype))
