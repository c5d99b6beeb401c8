"""Kernels as addresses: from this process's memory, the disk cache, or the compiler."""

import ctypes
import logging  # noqa: F401  # a fork must take our lock before logging's, which Numba needs
import os
import sys
import threading
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from nbmlp.backends.cache import cached
from nbmlp.backends.cpu.records import Kernel, scalar_key, scalar_symbol
from nbmlp.backends.cpu.target import Target, host
from nbmlp.backends.interrupts import deferred_interrupt
from nbmlp.graph.formulas import Formula
from nbmlp.graph.scalars import find_scalar, scalars_in

ENTRY = "nbmlp_kernel"  # the one symbol that a compiled kernel exports
_ANY_TYPE = np.dtype(np.float32)  # for a kernel that handles no floats
_MATHS = (
    "acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp2 expm1 fmod lgamma log "
    "log10 log1p log2 pow sin sinh tan tanh tgamma"
)

_lock = threading.RLock()
_addresses: dict[tuple[Kernel, np.dtype[Any]], int] = {}
_engines: list[Any] = []  # they own the loaded code

if sys.platform == "win32":
    _give_way = ctypes.windll.kernel32.SwitchToThread
    # Numba binds these to Python's C runtime. Without Numba, LLVM would take them from whichever
    # library it met first, such as the older msvcrt.dll, which rounds differently.
    for _name in (name + suffix for name in _MATHS.split() for suffix in ("", "f")):
        llvm.add_symbol(_name, ctypes.cast(ctypes.cdll.ucrtbase[_name], ctypes.c_void_p).value)
else:
    _give_way = ctypes.CDLL(None).sched_yield
    # A fork waits for a compilation, or the child would inherit this lock, Numba's and LLVM's,
    # all held by a thread that it does not have.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
GIVE_WAY = ctypes.cast(_give_way, ctypes.c_void_p).value


def target_machine(target: Target) -> Any:
    """Make an LLVM code generator whose output can be loaded at any address."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, codemodel="jitdefault", jit=True
    )


def kernel_address(kernel: Kernel, dtype: np.dtype[Any] = _ANY_TYPE) -> int:
    """Find the machine code of a formula, or of the hand-written kernel of that name."""
    key = kernel, dtype
    address = _addresses.get(key)
    if address is None:
        with _lock, deferred_interrupt():
            address = _addresses[key] = _addresses.get(key) or _load(kernel, dtype)
    return address


def _load(kernel: Kernel, dtype: np.dtype[Any]) -> int:
    called = scalars_in(kernel) if isinstance(kernel, Formula) else {}
    for key in called:
        llvm.add_symbol(symbol := scalar_symbol(key, dtype), kernel_address(symbol, dtype))
    own_key = scalar_key(kernel)
    scalars = [find_scalar(own_key)] if own_key else list(called.values())
    target = host()

    def build() -> bytes:
        from nbmlp.backends.cpu.compiler import compile_kernel

        # A machine that has generated code holds a megabyte, so the engine gets another.
        with target_machine(target) as machine:
            return compile_kernel(kernel, dtype, target, machine, ENTRY)

    code = cached(repr((kernel, dtype.name, target)), build, scalars)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(target))
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return engine.get_function_address(ENTRY)
