"""Large products, through cuBLAS."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from nvmath import CudaDataType
from nvmath.bindings import cublas

from nbmlp.backends.cuda.interface import Gemm
from nbmlp.backends.interface import DeviceError, DeviceMemoryError

_SINGLE, _DOUBLE = CudaDataType.CUDA_R_32F, CudaDataType.CUDA_R_64F
# For each precision: the factors' type, the result's, and the arithmetic.
_TYPES = {
    "float64": (_DOUBLE, _DOUBLE, cublas.ComputeType.COMPUTE_64F),
    "float32": (_SINGLE, _SINGLE, cublas.ComputeType.COMPUTE_32F),
    "tf32": (_SINGLE, _SINGLE, cublas.ComputeType.COMPUTE_32F_FAST_TF32),
    "bfloat16": (CudaDataType.CUDA_R_16BF, _SINGLE, cublas.ComputeType.COMPUTE_32F),
}
_ONE_AND_ZERO: dict[int, NDArray[Any]] = {
    _SINGLE: np.array([1, 0], np.float32),
    _DOUBLE: np.array([1, 0], np.float64),
}


class Blas:
    """A cuBLAS handle on one stream of the current device, with a workspace of its own."""

    def __init__(self, stream: int, workspace: int, n_bytes: int) -> None:
        try:
            self._handle = cublas.create()
        except (RuntimeError, cublas.cuBLASError) as error:
            raise DeviceError(
                f"cuBLAS did not start ({error}). Free some of the GPU's memory, and check that "
                "nbmlp is installed with its `cuda` extra."
            ) from error
        cublas.set_stream(self._handle, stream)
        cublas.set_workspace(self._handle, workspace, n_bytes)  # setting the stream resets this

    def multiply(self, gemm: Gemm) -> None:
        try:
            self._multiply(gemm)
        except cublas.cuBLASError as error:
            if error.status == cublas.Status.ALLOC_FAILED:
                raise DeviceMemoryError from error
            raise DeviceError(f"A {gemm.precision} product failed in cuBLAS ({error}).") from error

    def _multiply(self, gemm: Gemm) -> None:
        factor, result, arithmetic = _TYPES[gemm.precision]
        scales = _ONE_AND_ZERO[result]
        cublas.gemm_ex(
            self._handle,
            *(cublas.Operation.T if on else cublas.Operation.N for on in gemm[:2]),
            *(gemm.m, gemm.n, gemm.k),
            scales.ctypes.data,
            *(gemm.a, factor, gemm.lda),
            *(gemm.b, factor, gemm.ldb),
            scales[1:].ctypes.data,
            *(gemm.c, result, gemm.ldc),
            arithmetic,
            cublas.GemmAlgo.DEFAULT,
        )

    def close(self) -> None:
        with contextlib.suppress(cublas.cuBLASError):
            cublas.destroy(self._handle)
