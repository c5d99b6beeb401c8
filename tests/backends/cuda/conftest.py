import contextlib
import types

import pytest


@pytest.fixture
def to_gpu(gpu):
    """Give a function that copies an array, in its own layout, as another library would."""
    with contextlib.closing(gpu.open_stream()) as stream:

        def to_gpu(array):
            whole = array if array.base is None else array.base
            stream.upload(address := stream.allocate(whole.nbytes), whole.ravel("K"))
            address += array.ctypes.data - whole.ctypes.data
            interface = array.__array_interface__ | {"data": (address, False), "version": 3}
            return types.SimpleNamespace(__cuda_array_interface__=interface)

        yield to_gpu
