"""Compiling a kernel into object code that needs neither Numba nor Python to run."""

import functools
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba.core.errors import NumbaError

from nbmlp.backends.cpu.kernels import (
    direct,
    encoding,
    formula,
    fused,
    masks,
    moves,
    product,
    runner,
    scalar,
    shuffle,
    skipping,
    sparse,
    symmetric,
    tiles,
)
from nbmlp.backends.cpu.kernels.emitting import Emitted
from nbmlp.backends.cpu.kernels.lanes import Vector
from nbmlp.backends.cpu.records import Fused, Kernel, scalar_key
from nbmlp.backends.cpu.target import Target
from nbmlp.backends.tables import CONVERTIBLE
from nbmlp.graph.formulas import Formula
from nbmlp.graph.rebuilding import rebuilt
from nbmlp.graph.scalars import Scalar, find_scalar
from nbmlp.graph.tracing import FormulaError

_HAND_WRITTEN: dict[str, Callable[[Vector], Emitted | Callable[..., Any]]] = {
    "runner": runner.build,
    "direct": direct.build,
    "product": product.build,
    "multiply": tiles.build_multiply,
    "transpose": tiles.build_transpose,
    "skipping_product": skipping.build,
    "symmetric_product": symmetric.build,
    "skip": masks.build_skip,
    "mark": masks.build_mark,
    "pack": masks.build_pack,
    "sparse_product": sparse.build_product,
    "sparse_batch": sparse.build_batch,
    "encoding": encoding.build,
    "shuffle": shuffle.build,
    "batch": moves.build_batch,
    "emit": moves.build_emit,
    "gather": moves.build_gather,
    "scatter": moves.build_scatter,
    "slice": moves.build_slice,
    "pad": moves.build_pad,
    "cumsum": moves.build_cumsum,
    **{f"convert_{t.name}": functools.partial(moves.build_convert, t) for t in CONVERTIBLE},
}


def compile_kernel(
    kernel: Kernel, dtype: np.dtype[Any], target: Target, machine: Any, entry: str
) -> bytes:
    """Compile a formula or a hand-written kernel, and export it as `entry`."""
    try:
        return machine.emit_object(optimized_module(kernel, dtype, target, machine, entry))
    except (NumbaError, _NeedsRuntimeError) as error:
        if function := _scalar(kernel):
            raise FormulaError.about(function, f"Numba cannot compile it: {error}") from None
        raise


class _NeedsRuntimeError(RuntimeError):
    """Compiled code calls Python, or allocates."""


def _scalar(kernel: Kernel) -> Scalar | None:
    return find_scalar(key) if (key := scalar_key(kernel)) else None


def optimized_module(
    kernel: Kernel, dtype: np.dtype[Any], target: Target, machine: Any, entry: str
) -> Any:
    """Produce the LLVM module that `compile_kernel` turns into machine code."""
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "nbmlp has no interpreted kernels: unset NUMBA_DISABLE_JIT to compile them"
        )
    vector = Vector(dtype, target)
    built: Any
    if isinstance(kernel, Formula):
        built = formula.build(kernel, vector)
    elif isinstance(kernel, Fused):
        built = fused.build(kernel.formula, vector)
    elif own := _scalar(kernel):
        built = scalar.build(rebuilt(own), vector)
    else:
        built = _HAND_WRITTEN[kernel](vector)
    make = _from_emitter if isinstance(built, Emitted) else _from_numba
    return make(built, target, machine, entry)


def _from_emitter(kernel: Emitted, target: Target, machine: Any, entry: str) -> Any:
    source = ir.Module()
    source.triple, source.data_layout = target.triple, str(machine.target_data)
    kernel.define(source, entry)
    module = llvm.parse_assembly(str(source))
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module


def _from_numba(function: Any, target: Target, machine: Any, entry: str) -> Any:
    result = numba.int64 if function.__annotations__["return"] is int else numba.void
    signature = result(*[numba.int64] * function.__code__.co_argcount)
    compiled = numba.cfunc(signature, error_model="numpy", boundscheck=False)(function)

    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if value.name == compiled.native_name:
            value.name = entry
        elif not value.is_declaration:
            value.linkage = "internal"
    # With everything else private, LLVM sees that no kernel raises, and drops the code with which
    # Numba would report an exception to Python.
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    needs = [f.name for f in module.functions if f.name.startswith(("Py", "numba_", "NRT_"))]
    if needs:
        raise _NeedsRuntimeError(
            f"a kernel must not allocate or use Python, but this calls {needs}"
        )
    return module
