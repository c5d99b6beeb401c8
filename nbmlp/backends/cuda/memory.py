"""Buffers and data tables in a GPU's memory."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from nbmlp.backends.cuda import records
from nbmlp.backends.cuda.arrays import DeviceArray
from nbmlp.backends.cuda.device import Device, Stream
from nbmlp.graph.calls import Buffer
from nbmlp.graph.nodes import ONE

_ROW_MULTIPLE = 8  # elements: products read this many at a time, and tensor cores want no fewer
_ALIGNMENT = 256


class Matrix(NamedTuple):
    """A buffer's place. Rows are `pitch` elements apart, so a column is contiguous."""

    address: int
    shape: tuple[int, int]
    pitch: int
    dtype: np.dtype[Any]

    @property
    def stride(self) -> int:
        return self.pitch * self.dtype.itemsize

    def write(self, stream: Stream, value: ArrayLike) -> None:
        padded = np.zeros((self.shape[0], self.pitch), self.dtype)
        padded[:, : self.shape[1]] = value
        stream.upload(self.address, padded)

    def read(self, stream: Stream) -> NDArray[Any]:
        padded = np.empty((self.shape[0], self.pitch), self.dtype)
        stream.download(padded, self.address)
        return np.ascontiguousarray(padded[:, : self.shape[1]])


def allocate(
    stream: Stream, buffers: Iterable[Buffer], sizes: Mapping[str, int], dtype: np.dtype[Any]
) -> dict[Buffer, Matrix]:
    """Lay buffers out in one allocation."""
    matrices, total = {}, 0
    for buffer in buffers:
        rows, columns = sizes[buffer.shape[0]], sizes[buffer.shape[1]]
        pitch = 1 if buffer.shape[1] == ONE else -(-columns // _ROW_MULTIPLE) * _ROW_MULTIPLE
        kind = np.dtype(np.uint16) if buffer.kind == "bfloat16" else dtype
        matrices[buffer] = Matrix(total, (rows, columns), pitch, kind)
        total += -(-rows * pitch * kind.itemsize // _ALIGNMENT) * _ALIGNMENT
    base = stream.allocate(total)
    return {buffer: m._replace(address=base + m.address) for buffer, m in matrices.items()}


class Table:
    """A data table on the device, behind a record that stays where it is when it is bound again."""

    def __init__(self, device: Device, stream: Stream) -> None:
        self._device, self._stream = device, stream
        self.record = stream.allocate(8 * records.TABLE_SIZE)
        self._copies: dict[int, tuple[int, int]] = {}  # by field: an address and a size
        self._sent: Any = None
        self._result = 0
        self.fields: tuple[int, ...] = ()

    def refer_to(self, table: Any, fields: tuple[int, ...]) -> None:
        """Use another's copy of a table."""
        self._describe(*fields)
        self._sent = table

    def send(self, table: Any) -> None:
        """Make a table readable by kernels, unless it already is."""
        if table is self._sent:
            return
        if isinstance(table, DeviceArray):
            self._device.adopt(table.address, table.stream)
            self._describe(table.address, *table.strides, table.stored.itemsize)
        elif sparse.issparse(table):
            data = self._copy(records.DATA, table.data)
            indptr = self._copy(records.INDPTR, table.indptr)
            indices = self._copy(records.INDICES, table.indices)
            self._describe(
                data, 0, 0, table.dtype.itemsize, indptr, indices, table.indices.itemsize
            )
        else:
            distinct = table if table.strides[0] else table[:1]  # a repeated row is sent once
            rows = np.ascontiguousarray(distinct)
            stride = table.strides[0] and rows.shape[1] * rows.itemsize
            self._describe(self._copy(records.DATA, rows), stride, rows.itemsize, rows.itemsize)
        self._sent = table

    def expect(self, table: NDArray[Any]) -> None:
        """Make room for kernels to write the rows of a table."""
        self._result = self._room(records.DATA, table.nbytes)
        self._describe(
            self._result, table.shape[1] * table.itemsize, table.itemsize, table.itemsize
        )

    def fetch(self, rows: NDArray[Any]) -> None:
        """Fill the first rows of a table with what kernels wrote."""
        landing = rows if rows.flags.c_contiguous else np.empty(rows.shape, rows.dtype)
        self._stream.download(landing, self._result)
        if landing is not rows:
            rows[...] = landing

    def forget(self) -> None:
        self._sent = None

    def _describe(self, *fields: int) -> None:
        self.fields = fields
        self._stream.upload(self.record, np.array(fields, np.int64))

    def _copy(self, field: int, array: NDArray[Any]) -> int:
        address = self._room(field, array.nbytes)
        self._stream.upload(address, array)
        return address

    def _room(self, field: int, n_bytes: int) -> int:
        if field in self._copies and self._copies[field][1] < n_bytes:
            self._stream.free(self._copies.pop(field)[0])
        if field not in self._copies:
            self._copies[field] = self._stream.allocate(n_bytes), n_bytes
        return self._copies[field][0]
