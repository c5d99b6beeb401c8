"""Numba intrinsics for raw memory: records, typed pointers, indirect calls and row copies."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nbmlp.backends.cpu import records
from nbmlp.backends.cpu.kernels.arguments import Application, Area, Matrix
from nbmlp.backends.cpu.kernels.lanes import INT64, Lanes, Vector, loop, vector_code

# For the kernels' subroutines, which Python never calls.
subroutine = numba.njit(
    nogil=True,
    error_model="numpy",
    boundscheck=False,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)
# For one that has a single caller. Numba would otherwise optimise it twice.
inlined = numba.njit(inline="always", error_model="numpy")


def _cast_to(kind: Any) -> Any:
    @intrinsic
    def cast(context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(kind))

        return kind(types.int64), generate

    return cast


def pointer_to(dtype: Any) -> Any:
    """Make the intrinsic that turns an address into something to index."""
    return _cast_to(types.CPointer(numba.from_dtype(np.dtype(dtype))))


int32_at, int64_at = pointer_to(np.int32), pointer_to(np.int64)
bytes_at = pointer_to(np.uint8)
call_at = _cast_to(numba.from_dtype(records.CALL))
encoding_at = _cast_to(numba.from_dtype(records.ENCODING))
job_at = _cast_to(numba.from_dtype(records.JOB))
slot_at = _cast_to(numba.from_dtype(records.SLOT))
port_at = _cast_to(numba.from_dtype(records.PORT))
step_at = _cast_to(numba.from_dtype(records.STEP))
table_at = _cast_to(numba.from_dtype(records.TABLE))


def _call(address: Lanes, *arguments: Lanes) -> Lanes:
    kind = ir.FunctionType(INT64, [INT64] * len(arguments))
    function = address.builder.inttoptr(address.value, kind.as_pointer())
    return address.wrap(address.builder.call(function, [argument.value for argument in arguments]))


# call_kernel(address, *integers) spreads tuples. Its result is arbitrary if the kernel has none.
call_kernel = vector_code(_call, returns=True)


@subroutine
def apply_formula(call: Any, step: Any, head: Matrix, area: Area) -> None:
    """Apply a CALL's formula to an area, of which `head` holds the product."""
    call_kernel(call.formula, Application(call.operands, step.number, head, area))


def _length(recorded: Lanes, batch_size: Lanes) -> Lanes:
    is_batch = recorded.equals(records.THIS_BATCH)
    return recorded.wrap(recorded.builder.select(is_batch.value, batch_size.value, recorded.value))


length = vector_code(_length, returns=True)  # length(recorded, batch_size) resolves THIS_BATCH
prefetch = vector_code(lambda address: address.prefetch())


def row_copier(vector: Vector) -> Any:
    """Make ``copy(target, source, n)``, which touches nothing beyond its `n` numbers.

    Its last vector overlaps the one before, because a masked store is slow on AMD's AVX2 cores.
    """
    size = vector.dtype.itemsize

    @vector_code
    def copy(target: Lanes, source: Lanes, n: Lanes) -> None:
        def move(offset: Lanes, kind: Any) -> None:
            (target + offset).store((source + offset).load(kind))

        zero, last = n.like(0), n * size - vector.bytes
        with n.builder.if_else((last < 0).value) as (short, long):
            with short, loop(zero, n * size, size) as offset:
                move(offset, vector.element)
            with long:
                with loop(zero, last, vector.bytes) as offset:
                    move(offset, vector.type)
                move(last, vector.type)

    return copy


def row_clearer(vector: Vector) -> Any:
    """Make ``clear(target, n_bytes)``, which zeroes whole vectors."""

    @vector_code
    def clear(target: Lanes, n_bytes: Lanes) -> None:
        with loop(target, target + n_bytes, vector.bytes) as address:
            address.store(vector.zeros(target.builder))

    return clear
