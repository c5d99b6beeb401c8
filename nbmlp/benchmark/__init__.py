"""Time whole ``fit`` calls of nbmlp beside other libraries, each in its own process."""

from nbmlp.benchmark.command import add_arguments, run

__all__ = ["add_arguments", "run"]
