"""The cost of each entry of the toolbox. Run ``python -m benchmarks.features --help``."""
