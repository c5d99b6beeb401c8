"""From NumPy formulas to a plan of calls, with no knowledge of Numba or scikit-learn.

In pipeline order: `operations`, `nodes`, `curves`, `special`, `reductions`, `remedies`,
`vocabulary`, `symbols`, `random`, `substitution`, `locating`, `tracing`, `fingerprints`, `scalars`,
`derivatives`, `tangents`, `formulas`, `calls`, `planning`.
`drawing` writes a graph out for people.
"""
