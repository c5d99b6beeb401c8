"""Copying a user's scalar function with new helpers, which Numba has never compiled.

Numba freezes a helper's globals at its first call, and keeps that code. A copy is compiled from
the present values, which are the ones that its fingerprint describes. Whoever made such a helper
has imported Numba, and nothing else needs it.
"""

import inspect
import sys
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any

from nbmlp.graph.fingerprints import (
    declared_signatures,
    is_from_library,
    is_jitted,
    is_vectorized,
    names_in,
    overloads,
)


def rebuilt(function: Callable[..., Any]) -> Callable[..., Any]:
    return _Copier().copy(function, ())


class _Copier:
    """Makes one copy of each object. A copy is recorded before it is filled, as helpers recurse."""

    def __init__(self) -> None:
        self._copies: dict[Any, Any] = {}

    def copy(self, value: Any, names: tuple[str, ...]) -> Any:
        """Copy the helpers within a value. `names` may be read from a module."""
        if id(value) in self._copies:
            return self._copies[id(value)]
        if is_jitted(value) or is_vectorized(value):
            return self._helper(value)
        if type(value) is tuple:
            return tuple(self.copy(item, names) for item in value)
        if is_from_library(value):
            return value
        if inspect.ismodule(value):
            return self._module(value, names)
        return self._function(value) if inspect.isfunction(value) else value

    def _helper(self, helper: Any) -> Any:
        old = helper if is_jitted(helper) else helper._dispatcher
        function = _blank(old.py_func)
        if is_jitted(helper):
            new = type(helper)(function, locals=old.locals, targetoptions=old.targetoptions)
        else:
            new = sys.modules["numba"].vectorize(**old.targetoptions)(function)
        self._copies[id(helper)] = new
        self._fill(function, old.py_func)
        if signatures := declared_signatures(helper):
            for signature in signatures:
                (new.compile if is_jitted(helper) else new.add)(signature)
            new.disable_compile()
        return new

    def _function(self, function: Any) -> Any:
        self._copies[id(function)] = new = _blank(function)
        self._fill(new, function)
        for template in overloads(function):
            overload = sys.modules["numba.core.extending"].overload
            register = overload(new, template._jit_options, template._strict, **template.metadata)
            register(self._function(template._overload_func))
        return new

    def _module(self, module: ModuleType, names: tuple[str, ...]) -> ModuleType:
        if (key := (id(module), names)) not in self._copies:
            self._copies[key] = new = ModuleType(module.__name__)
            vars(new).update(vars(module))
            vars(new).update(self._members(vars(module), names))
        return self._copies[key]

    def _fill(self, new: Any, old: Any) -> None:
        names = names_in(old.__code__)
        new.__globals__.update(self._members(old.__globals__, names))
        for cell in new.__closure__:
            cell.cell_contents = self.copy(cell.cell_contents, names)

    def _members(self, namespace: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
        return {name: self.copy(namespace[name], names) for name in names if name in namespace}


def _blank(function: Any) -> Any:
    """Copy a function, with globals and cells that may be changed."""
    cells = tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ())
    new = FunctionType(function.__code__, dict(function.__globals__), None, None, cells)
    new.__defaults__, new.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    return new
