"""Finding the line of a formula that failed, and the function that it called there."""

import ast
import inspect
import linecache
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any

import numpy as np
import scipy

from nbmlp.graph import remedies, vocabulary
from nbmlp.graph.symbols import NotRealError, Symbol, Transposed

_OURS = Path(__file__).parent
_THEIRS = tuple(Path(file).parent for file in (np.__file__, scipy.__file__))
_TRACED = {function.__name__ for function in (*vocabulary.UFUNCS, *vocabulary.FUNCTIONS)}
_ONE_AT_A_TIME = "in place of a list of traced values, pass them joined with np.column_stack"


def locate(function: Callable[..., Any], error: Exception) -> tuple[str | None, str]:
    """Give the deepest place outside NumPy, SciPy and this package, and the problem there."""
    links = _links(error.__traceback__)
    own = [i for i, link in enumerate(links) if not _is_in(link, _OURS, *_THEIRS)]
    if not own:  # a library's function was given as the formula
        name = remedies.name_of(function) if inspect.isroutine(function) else None
        return None, _problem(error, name, [link for link in links if not _is_in(link, _OURS)])
    frame = traceback.extract_tb(links[own[-1]], limit=1)[0]
    problem = _problem(error, _callee(frame, links[own[-1]].tb_frame), links[own[-1] + 1 :])
    place = f"{frame.filename}, line {frame.lineno}, in {frame.name}"
    return place, problem + (f"\n    {frame.line}" if frame.line else "")


def _links(link: TracebackType | None) -> list[TracebackType]:
    links = []
    while link is not None:
        links.append(link)
        link = link.tb_next
    return links


def _is_in(link: TracebackType, *folders: Path) -> bool:
    path = Path(link.tb_frame.f_code.co_filename)
    if path.suffix == ".pyx":  # Cython records a relative path
        return folders != (_OURS,)
    return any(map(path.is_relative_to, folders))


def _problem(error: Exception, callee: str | None, below: list[TracebackType]) -> str:
    """Word an error in terms of what the user called, and not of what that called in turn."""
    is_in_library = bool(below) and _ran_on_symbol(below[0])
    if is_in_library and callee is None:
        callee = _first_public_name(below)
    needs_real = isinstance(error, NotRealError) or isinstance(error.__cause__, NotRealError)
    if callee and (is_in_library or needs_real):
        module, _, name = callee.rpartition(".")
        if module in ("np", "numpy") and name in _TRACED:
            return (
                f"{callee} cannot take these arguments; {remedies.remedy(callee, _ONE_AT_A_TIME)}"
            )
        return f"{callee} cannot take a traced value; {remedies.remedy(callee)}"
    if repr(Transposed.__name__) in str(error):
        return "a transpose can only be an operand of @"
    if isinstance(error, AttributeError) and isinstance(error.obj, Symbol):
        return str(remedies.unsupported(f"ndarray.{error.name}"))
    return str(error)


def _ran_on_symbol(link: TracebackType) -> bool:
    """Tell whether a frame is that of a NumPy or SciPy function that was given a symbol."""
    frame = link.tb_frame
    is_operator = frame.f_code.co_filename == np.lib.mixins.__file__  # which a symbol inherits
    if is_operator or not _is_in(link, *_THEIRS):
        return False
    values = list(frame.f_locals.values())
    values += [item for value in values if isinstance(value, list | tuple) for item in value]
    return any(isinstance(value, Symbol) for value in values)


def _first_public_name(below: list[TracebackType]) -> str | None:
    """Name a library's function without the caller's source, looking through its decorators."""
    frames = [link.tb_frame for link in below if _is_in(link, *_THEIRS)]
    names = [f.f_code.co_name for f in frames if "<locals>" not in f.f_code.co_qualname]
    return next((name for name in names if not name.startswith("_")), None)


def _callee(summary: traceback.FrameSummary, frame: FrameType) -> str | None:
    """Read from the source which function a frame was calling. A C function leaves no frame."""
    if summary.lineno is None or summary.end_lineno is None:
        return None
    lines = linecache.getlines(summary.filename)[summary.lineno - 1 : summary.end_lineno]
    if not lines:
        return None
    encoded = [line.encode() for line in lines]  # columns count bytes
    encoded[-1] = encoded[-1][: summary.end_colno]
    try:
        call = ast.parse(b"(" + b"".join(encoded)[summary.colno :] + b")", mode="eval").body
    except SyntaxError:
        return None
    if not isinstance(call, ast.Call):
        return None
    function = call.func
    while isinstance(function, ast.Call):  # as in np.vectorize(f)(z)
        function = function.func
    return _unaliased(ast.unparse(function), frame)


def _unaliased(written: str, frame: FrameType) -> str:
    """Give the full name of a function that was imported by itself, perhaps under another name."""
    function = dict(frame.f_globals).get(written)
    if isinstance(function, np.vectorize):
        return "np.vectorize"
    return remedies.name_of(function) if inspect.isroutine(function) else written
