"""The CUDA kernel, as device functions that are built from a `Dialect` for one recipe."""
