"""The CPU back end. Numba is imported only when a kernel is missing from the cache."""
