"""Estimators that train and predict on a Dask cluster. They need the extra ``nbmlp[dask]``."""

try:
    import distributed  # noqa: F401
except ImportError as error:
    raise ImportError("nbmlp.dask needs Dask: install nbmlp with its `dask` extra.") from error

from nbmlp.dask.estimators import DaskMLPClassifier, DaskMLPRegressor

__all__ = ["DaskMLPClassifier", "DaskMLPRegressor"]
