"""A whole small call in one kernel: it checks NumPy arrays, attaches them, and runs a job.

It reads the fields of a tuple and of arrays at the offsets in `objects`, since asking for one
array's address from Python takes longer than predicting a row.
"""

from collections.abc import Callable
from typing import Any

from nbmlp.backends.cpu import objects, records
from nbmlp.backends.cpu.kernels.lanes import Lanes, Variable, Vector, loop, vector_code
from nbmlp.backends.cpu.kernels.memory import (
    bytes_at,
    call_at,
    call_kernel,
    int32_at,
    int64_at,
    job_at,
    port_at,
    slot_at,
    subroutine,
    table_at,
)
from nbmlp.backends.cpu.records import COPY_IN, COPY_OUT, FLAG_STRIDE, LEND, TABLE_IN, TABLE_OUT

_NATIVE = ord("=")
_SLOT_SIZE, _PAGE = records.SLOT.itemsize, 4096


def _sweeper(vector: Vector, copies: bool) -> Any:
    """Make ``sweep(source, target, shape)``, which tells whether some number is not finite.

    Each matrix is an address and the bytes between its rows. With `copies`, it fills `target`.
    The `shape` ends with the number of rows whose last vector may be stored whole, since a masked
    store is slow on AMD's AVX2 cores.
    """

    def sweep(source: Lanes, step: Lanes, target: Lanes, stride: Lanes, *shape: Lanes) -> Lanes:
        (rows, columns, n_roomy), zeros = shape, vector.zeros(source.builder)
        poison, whole = Variable(zeros), (columns - 1) & -vector.count
        rest, n_bytes = vector.first(columns - whole), whole * vector.dtype.itemsize

        def visit(row: Lanes, offset: Lanes, mask: Lanes | None) -> None:
            values = (source + row * step + offset).load(vector.type, mask)
            poison.set(zeros.with_bits(poison.get().bits() | (values * 0).bits()))
            if copies:
                place = target + row * stride + offset
                with row.builder.if_else((row < n_roomy).value) as (roomy, tight):
                    with roomy:
                        place.store(values)
                    with tight:
                        place.store(values, mask)

        with loop(rows.like(0), rows) as row:
            with loop(rows.like(0), n_bytes, vector.bytes) as offset:
                visit(row, offset, None)
            visit(row, n_bytes, rest)
        return poison.get().differs(0).as_word()

    return vector_code(sweep, returns=True)


@subroutine
def _word(address: int) -> int:
    return int64_at(address)[0]


def build(vector: Vector) -> Callable[[int, int], int]:
    """Run a PORT's job on a tuple with an array for each SLOT, the first of which has the rows.

    Both come as Python's objects, with the PORT in an array. It returns ``no`` if an array is not
    as its slot says, or if a copy or a table is not all finite.
    """
    size, character, overhang = vector.dtype.itemsize, ord(vector.dtype.char), vector.bytes
    scan, copy = _sweeper(vector, copies=False), _sweeper(vector, copies=True)

    @subroutine
    def describe(array: int, array_type: int, ndim: int) -> tuple[int, int, int, int]:
        """Give the address, row stride and shape. An unsuitable array has no columns."""
        if _word(array + objects.TYPE) != array_type or int32_at(array + objects.NDIM)[0] != ndim:
            return 0, 0, 0, 0
        descr, data = bytes_at(_word(array + objects.DESCR)), _word(array + objects.DATA)
        shape, strides = (
            int64_at(_word(array + objects.SHAPE)),
            int64_at(_word(array + objects.STRIDES)),
        )
        rows, stride, columns = (shape[0], strides[0], shape[1]) if ndim == 2 else (1, 0, shape[0])
        is_dense = (strides[ndim - 1] == size or columns == 1) and (data | stride) % size == 0
        is_ours = descr[objects.CHARACTER] == character and descr[objects.BYTE_ORDER] == _NATIVE
        return data, stride, rows, columns if is_dense and is_ours else 0

    @subroutine
    def attach(slot: Any, data: int, stride: int, rows: int, columns: int) -> bool:
        source, own = (data, stride), (slot.address, slot.stride)
        if slot.mode == LEND:
            # A product reads whole vectors, which past the last row must stay on its page.
            last = data + (rows - 1) * stride + columns * size - 1
            stays = columns * size % overhang == 0 or last % _PAGE + overhang < _PAGE
            is_lent, call = stays and stride >= columns * size, call_at(slot.call)
            call.b, call.b_stride = source if is_lent else own
            if is_lent:
                return True
        if slot.mode == LEND or slot.mode == COPY_IN:
            return not copy(source, own, (rows, columns, rows))
        if slot.mode == TABLE_IN or slot.mode == TABLE_OUT:
            table = table_at(slot.address)
            table.data, table.stride = source
        return slot.mode != TABLE_IN or not scan(source, own, (rows, columns, 0))

    def run(port_array: int, arrays: int) -> int:
        port, items = port_at(_word(port_array + objects.DATA)), int64_at(arrays + objects.ITEMS)
        n_rows = describe(items[0], port.array_type, 2)[2]
        if _word(arrays + objects.LENGTH) != port.n_slots or not 0 < n_rows <= port.most_rows:
            return port.no
        for i in range(port.n_slots):
            slot = slot_at(port.slots + i * _SLOT_SIZE)
            data, stride, rows, columns = describe(items[i], port.array_type, slot.ndim)
            if rows != (slot.rows or n_rows) or columns != slot.columns:
                return port.no
            if not attach(slot, data, stride, rows, columns):
                return port.no
        job = job_at(port.job)
        job.n_samples, job.n_steps = n_rows, (n_rows + job.batch_size - 1) // job.batch_size
        int64_at(job.flags)[0] = int64_at(job.flags + FLAG_STRIDE)[0] = 0
        call_kernel(port.runner, port.job, 0)
        for i in range(port.n_slots):
            slot = slot_at(port.slots + i * _SLOT_SIZE)
            if slot.mode == COPY_OUT or slot.mode == TABLE_OUT:
                data, stride, rows, columns = describe(items[i], port.array_type, slot.ndim)
                source = (slot.address, slot.stride) if slot.mode == COPY_OUT else (data, stride)
                # What spills from a row of a new array is overwritten by the rows after it.
                is_new = slot.mode == COPY_OUT and stride == columns * size
                n_roomy = rows - 1 - overhang // (columns * size) if is_new else 0
                if copy(source, (data, stride), (rows, columns, n_roomy)):
                    return port.no
        return port.yes

    return run
