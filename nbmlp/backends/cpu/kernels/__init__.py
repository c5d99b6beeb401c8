"""The Numba kernels. Each `build` function returns one, specialised for a `Vector` type."""
