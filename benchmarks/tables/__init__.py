"""Error and fit time on real tables. Run ``python -m benchmarks.tables --help``."""
