"""Numba intrinsics for raw memory: records, typed pointers, indirect calls and row copies."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nbmlp.backends.cpu import records
from nbmlp.backends.cpu.kernels.lanes import INT64, Lanes, Vector, loop, vector_code

# For the kernels' subroutines, which Python never calls.
subroutine = numba.njit(
    nogil=True,
    error_model="numpy",
    boundscheck=False,
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)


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
job_at = _cast_to(numba.from_dtype(records.JOB))
link_at = _cast_to(numba.from_dtype(records.LINK))
port_at = _cast_to(numba.from_dtype(records.PORT))
step_at = _cast_to(numba.from_dtype(records.STEP))
table_at = _cast_to(numba.from_dtype(records.TABLE))


@vector_code
def call_kernel(address: Lanes, *arguments: Lanes) -> None:
    """Call the kernel at `address` with integer arguments."""
    kind = ir.FunctionType(ir.VoidType(), [INT64] * len(arguments))
    function = address.builder.inttoptr(address.value, kind.as_pointer())
    address.builder.call(function, [argument.value for argument in arguments])


def _length(recorded: Lanes, batch_size: Lanes) -> Lanes:
    is_batch = recorded.equals(records.THIS_BATCH)
    return recorded.wrap(recorded.builder.select(is_batch.value, batch_size.value, recorded.value))


length = vector_code(_length, returns=True)  # length(recorded, batch_size) resolves THIS_BATCH
prefetch = vector_code(lambda address: address.prefetch())


def row_copier(vector: Vector) -> Any:
    """Make ``copy(target, source, n)``, which touches nothing beyond its `n` numbers."""

    @vector_code
    def copy(target: Lanes, source: Lanes, n: Lanes) -> None:
        size, whole = vector.dtype.itemsize, (n - 1) & -vector.count
        with loop(n.like(0), whole * size, vector.bytes) as offset:
            (target + offset).store((source + offset).load(vector.type))
        rest = vector.first(n - whole)
        (target + whole * size).store((source + whole * size).load(vector.type, rest), rest)

    return copy


def row_clearer(vector: Vector) -> Any:
    """Make ``clear(target, n_bytes)``, which zeroes whole vectors."""

    @vector_code
    def clear(target: Lanes, n_bytes: Lanes) -> None:
        with loop(target, target + n_bytes, vector.bytes) as address:
            address.store(vector.zeros(target.builder))

    return clear
