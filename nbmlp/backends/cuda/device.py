"""Finding a GPU by its number."""

import functools
import os

from nbmlp.backends.cuda.interface import Device


def get_device(number: int) -> Device:
    """Return a GPU, or the simulator if ``NUMBA_ENABLE_CUDASIM`` is 1.

    Raises
    ------
    DeviceError
        If there is no such GPU, with the remedy.
    """
    return _device(number, is_simulated())


def is_simulated() -> bool:
    return os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


@functools.cache
def _device(number: int, simulated: bool) -> Device:
    if simulated:
        from nbmlp.backends.cuda.simulator import SimulatedDevice

        return SimulatedDevice(number)
    from nbmlp.backends.cuda import toolchain

    with toolchain.importing():
        from nbmlp.backends.cuda.driver import GPU
    return GPU(number)
