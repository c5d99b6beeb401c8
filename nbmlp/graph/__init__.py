"""From NumPy formulas to a plan of calls, with no knowledge of Numba or scikit-learn.

In pipeline order: `operations`, `nodes`, `vocabulary`, `symbols`, `random`, `tracing`,
`fingerprints`, `scalars`, `derivatives`, `tangents`, `formulas`, `calls`, `planning`.
`drawing` writes a graph out for people.
"""
