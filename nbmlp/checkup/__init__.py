"""``nbmlp check --device cuda``: whether a GPU gives the CPU's results, for a bug report."""

from nbmlp.checkup.command import TIME_LIMIT, run

__all__ = ["TIME_LIMIT", "run"]
