"""A GPU's workspace: see `nbmlp.backends.interface` for its contract."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbmlp.backends.crew import CREW
from nbmlp.backends.cuda.arrays import DeviceArray
from nbmlp.backends.cuda.convoy import Convoy
from nbmlp.backends.cuda.interface import Device
from nbmlp.backends.cuda.memory import Inputs, Table
from nbmlp.backends.cuda.pool import Pool
from nbmlp.backends.cuda.routines import choose_routine
from nbmlp.backends.interface import DeviceError, Routine
from nbmlp.backends.tables import check_table
from nbmlp.graph.calls import Plan

_TENSOR_CORES = 8, 0  # the first compute capability with TF32 and bfloat16


class CUDAWorkspace:
    """Inputs and data tables that stay on a device, and a stream of work there.

    Parameters
    ----------
    device : Device
    dtype : dtype
        float32 or float64.
    sizes : mapping
        The length of each axis but the batch's.
    precision : {"full", "tf32", "bfloat16"}
        The least precision that a large product may give its float32 factors.
    keeper : object, optional
        A model that will probably make such a call again. The stream and its memory are kept for
        as long as that lives.
    """

    block_rows = 4096
    convoy: Convoy | None

    def __init__(
        self,
        device: Device,
        dtype: Any,
        sizes: Mapping[str, int],
        precision: str = "full",
        keeper: object = None,
    ) -> None:
        if precision != "full" and device.compute_capability < _TENSOR_CORES:
            raise DeviceError(
                f"precision={precision!r} needs compute capability 8.0, which the {device.name} "
                "does not have. Use precision='full'."
            )
        self.device, self.dtype, self.sizes = device, np.dtype(dtype), sizes
        self.precision = self.dtype.name if precision == "full" else precision
        self.is_repeated = keeper is not None
        self.pool = Pool.take(device) if self.is_repeated else Pool(device)
        self.inputs = Inputs(self.pool.stream)
        self.tables: dict[str, Any] = {}
        self._on_device: dict[str, Table] = {}
        self.cleanup, self.convoy = contextlib.ExitStack(), None
        self.cleanup.callback(self._release, keeper)
        if (crew := CREW.get()) and crew.n_threads > 1:
            self.convoy = convoy = crew.shared(device, lambda: Convoy(device, crew))
            self.cleanup.enter_context(convoy.membership())

    def load(self, plan: Plan, batch_size: int, per_step: Collection[str] = ()) -> Routine:
        return choose_routine(self, plan, batch_size, per_step)

    def bind(self, name: str, table: Any) -> None:
        if not isinstance(table, DeviceArray):
            check_table(name, table, self.dtype)
        self.tables[name] = table
        self.table(name).forget()
        if self.convoy and (fields := self.convoy.locate(table)):
            self.table(name).refer_to(table, fields)

    def table(self, name: str) -> Table:
        if name not in self._on_device:
            self._on_device[name] = Table(self.pool)
        return self._on_device[name]

    def write(self, values: Mapping[str, ArrayLike]) -> None:
        self.inputs.write(values)

    def read(self, name: str, copy: bool = True) -> NDArray[Any]:
        return self.inputs.read(name)

    def close(self) -> None:
        self.cleanup.close()
        self.inputs.forget()
        self.tables.clear()
        self._on_device.clear()

    def _release(self, keeper: object) -> None:
        if keeper is not None and self.pool.stream.is_idle:  # after a failure it may not be
            self.pool.park(keeper)
        else:
            self.pool.close()
