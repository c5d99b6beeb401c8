"""What training and prediction need from a back end."""

from collections.abc import Callable, Collection, Mapping
from threading import Event
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nbmlp.graph.calls import Plan


class DeviceError(RuntimeError):
    """A GPU cannot be used. The message gives the remedy."""


class DeviceMemoryError(DeviceError, MemoryError):
    """A GPU has too little free memory."""

    def __str__(self) -> str:
        return (
            "The GPU has too little free memory. For large data, call partial_fit on chunks of it; "
            "otherwise lower batch_size or hidden_layer_sizes, or use device='cpu'."
        )


class Stopped(KeyboardInterrupt):
    """Another thread has set a run's `stop`. For a thread that gets no signal, this is Ctrl-C."""


def check_stop(stop: Event | None) -> None:
    if stop and stop.is_set():
        raise Stopped


class Routine(Protocol):
    """A plan that is compiled and has its memory."""

    @property
    def n_steps_run(self) -> int:
        """The number of steps finished so far. It is right even after an interruption."""

    def run(
        self,
        rows: NDArray[np.int64],
        per_step: Mapping[str, ArrayLike] | None = None,
        meanwhile: Callable[[], None] | None = None,
        stop: Event | None = None,
    ) -> None:
        """Take a step for each batch of consecutive `rows`. The last batch may be short.

        `meanwhile` is host work that can overlap the steps. If there is time or a thread to spare,
        it is called, at some moment before the workspace has closed. Soon after `stop` is set, the
        run raises `Stopped` between two steps.
        """

    def take_tally(self) -> float:
        """Return the total of the plan's tallies, and reset it."""


class Workspace(Protocol):
    """The memory and workers of one fit or prediction. Its routines share inputs by name."""

    dtype: np.dtype[Any]
    block_rows: int  # the best batch size for a pass in which that is free

    def load(self, plan: Plan, batch_size: int, per_step: Collection[str] = ()) -> Routine:
        """Prepare a plan. Its new inputs start at zero; `run` supplies those in `per_step`."""

    def bind(self, name: str, table: Any) -> None:
        """Attach a table to read batches from or write results to: 2-D, or sorted CSR."""

    def write(self, values: Mapping[str, ArrayLike]) -> None:
        """Overwrite inputs. Names that no loaded plan uses are passed over."""

    def read(self, name: str, copy: bool = True) -> NDArray[Any]:
        """Return an input as a 2-D array, which without `copy` may be a view of its buffer."""

    def close(self) -> None:
        """Stop the workers, let go of the tables, and free any memory on a device."""
