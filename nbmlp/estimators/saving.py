"""Saving and loading a fitted model."""

from sklearn.base import BaseEstimator


class SavedEstimator(BaseEstimator):
    """An estimator whose fitted state can be saved."""
