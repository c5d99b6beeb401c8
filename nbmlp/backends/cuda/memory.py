"""Buffers and data tables in a GPU's memory."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from nbmlp.backends.cuda import records
from nbmlp.backends.cuda.arrays import DeviceArray
from nbmlp.backends.cuda.interface import Stream
from nbmlp.backends.cuda.pool import Pool
from nbmlp.graph.calls import Buffer
from nbmlp.graph.nodes import ONE

_ROW_MULTIPLE = 8  # elements: products read 4 at a time, and tensor cores want 8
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

    @property
    def n_bytes(self) -> int:
        return aligned(self.shape[0] * self.stride)


def aligned(n_bytes: int) -> int:
    return -(-n_bytes // _ALIGNMENT) * _ALIGNMENT


def unplaced(buffer: Buffer, rows: int, columns: int, dtype: np.dtype[Any]) -> Matrix:
    """Describe a buffer of some size, at the address 0."""
    pitch = 1 if buffer.shape[1] == ONE else -(-columns // _ROW_MULTIPLE) * _ROW_MULTIPLE
    kind = np.dtype(np.uint16) if buffer.kind == "bfloat16" else dtype
    return Matrix(0, (rows, columns), pitch, kind)


def _stage(
    matrices: Iterable[Matrix], make: Callable[..., NDArray[np.uint8]]
) -> tuple[dict[int, NDArray[np.uint8]], dict[Matrix, NDArray[Any]]]:
    """Lay matrices out on the host, so that neighbours on the device take one copy together.

    Returns
    -------
    copies : dict
        The bytes to copy, by their address on the device.
    views : dict
        Each matrix in those bytes, without its padding.
    """
    runs: list[list[Matrix]] = []
    for matrix in sorted(matrices, key=lambda matrix: matrix.address):
        if runs and runs[-1][-1].address + runs[-1][-1].n_bytes == matrix.address:
            runs[-1].append(matrix)
        else:
            runs.append([matrix])
    copies, views = {}, {}
    for run in runs:
        start = run[0].address
        copies[start] = copy = make(run[-1].address + run[-1].n_bytes - start, np.uint8)
        for m in run:
            strides = m.stride, m.dtype.itemsize
            views[m] = np.ndarray(m.shape, m.dtype, copy, m.address - start, strides)
    return copies, views


def write(stream: Stream, values: Mapping[Matrix, ArrayLike]) -> None:
    """Queue the overwriting of some matrices."""
    copies, views = _stage(values, np.zeros)
    for matrix, value in values.items():
        views[matrix][...] = value
    for address, copy in copies.items():
        stream.upload(address, copy)


class Inputs:
    """The buffers that a workspace's routines share, by name.

    Attributes
    ----------
    updated : set of str
        Those that some routine overwrites. Reading one fetches them all, in one wait.
    """

    def __init__(self, stream: Stream) -> None:
        self.matrices: dict[str, Matrix] = {}
        self.updated: set[str] = set()
        self._stream = stream
        self._fetched: dict[Matrix, NDArray[Any]] = {}

    def forget(self) -> None:
        """Drop the host's copies, before the device changes the originals."""
        self._fetched = {}

    def write(self, values: Mapping[str, ArrayLike]) -> None:
        self.forget()
        write(self._stream, {self.matrices[k]: values[k] for k in values if k in self.matrices})

    def request(self, *names: str) -> None:
        """Queue the fetching of those that are `updated`, and of any others that are named."""
        copies, views = _stage((self.matrices[k] for k in {*names, *self.updated}), np.empty)
        for address, copy in copies.items():
            self._stream.download(copy, address)
        self._fetched = views

    def read(self, name: str) -> NDArray[Any]:
        if self.matrices[name] not in self._fetched:
            self.request(name)
        self._stream.wait()
        return self._fetched[self.matrices[name]].copy()


class Table:
    """A data table on the device, behind a record that stays where it is when it is bound again."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._stream = pool, pool.stream
        self.record = pool.allocate(8 * records.TABLE_SIZE)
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
            if not table.is_ready:
                self._pool.device.adopt(table.address, table.stream)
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
        self._stream.wait()
        if landing is not rows:
            rows[...] = landing

    def forget(self) -> None:
        self._sent = None

    def _describe(self, *fields: int) -> None:
        if fields != self.fields:
            self._stream.upload(self.record, np.array(fields, np.int64))
            self.fields = fields

    def _copy(self, field: int, array: NDArray[Any]) -> int:
        address = self._room(field, array.nbytes)
        self._stream.upload(address, array)
        return address

    def _room(self, field: int, n_bytes: int) -> int:
        if field in self._copies and self._copies[field][1] < n_bytes:
            self._pool.free(self._copies.pop(field)[0])
        if field not in self._copies:
            self._copies[field] = self._pool.allocate(n_bytes), n_bytes
        return self._copies[field][0]
