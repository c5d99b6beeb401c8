"""From NumPy formulas to a plan of calls, with no knowledge of Numba or scikit-learn.

In pipeline order: `operations`, `nodes`, `vocabulary`, `symbols`, `random`, `tracing`,
`derivatives`, `formulas`, `calls`, `planning`.
"""
