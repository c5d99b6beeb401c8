"""Saving and loading a fitted model."""

import inspect
from typing import Any

from sklearn.base import BaseEstimator

from nbmlp.estimators.model import KEPT
from nbmlp.estimators.packing import PACKED, pack, unpack


class SavedEstimator(BaseEstimator):
    """An estimator whose fitted state is saved as plain data, and checked when it is loaded.

    pickle, joblib, cloudpickle, skops and `copy` all go through these two methods.
    """

    def __getstate__(self) -> dict[str, Any]:
        attributes = to_saved(super().__getstate__())
        return pack(attributes) if KEPT in attributes else attributes

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        attributes = unpack(attributes) if PACKED in attributes else attributes
        super().__setstate__(from_saved(type(self), attributes))


def to_saved(attributes: dict[str, Any]) -> dict[str, Any]:
    """Copy an estimator's attributes, with its parameters in a form that every library keeps."""
    attributes = dict(attributes)
    if type(attributes.get("class_weight")) is dict:  # skops reads the key False as True
        attributes["_class_weight_items"] = list(attributes.pop("class_weight").items())
    return attributes


def from_saved(cls: type, attributes: dict[str, Any]) -> dict[str, Any]:
    """Undo `to_saved`. A parameter that is newer than the saved model takes its default."""
    attributes = dict(attributes)
    if "_class_weight_items" in attributes:
        attributes["class_weight"] = dict(attributes.pop("_class_weight_items"))
    for name, parameter in inspect.signature(cls).parameters.items():
        if parameter.default is not parameter.empty and not hasattr(cls, name):
            attributes.setdefault(name, parameter.default)
    return attributes
