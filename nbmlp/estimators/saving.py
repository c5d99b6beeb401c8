"""Saving and loading a fitted model."""

import inspect
from typing import Any

from sklearn.base import BaseEstimator

from nbmlp.estimators.packing import pack, unpack


class SavedEstimator(BaseEstimator):
    """An estimator whose fitted state is saved as plain data, and checked when it is loaded.

    pickle, joblib, cloudpickle, skops and `copy` all go through these two methods.
    """

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(super().__getstate__())
        if type(attributes.get("class_weight")) is dict:  # skops reads the key False as True
            attributes["_class_weight_items"] = list(attributes.pop("class_weight").items())
        return attributes | {"_state": pack(attributes)} if "_state" in attributes else attributes

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        if "_state" in attributes:
            attributes = attributes | {"_state": unpack(attributes)}
        super().__setstate__(attributes)
        if "_class_weight_items" in attributes:
            self.class_weight = dict(self.__dict__.pop("_class_weight_items"))
        # A parameter that is newer than the saved model takes its default.
        for name, parameter in inspect.signature(type(self)).parameters.items():
            if parameter.default is not parameter.empty and not hasattr(self, name):
                setattr(self, name, parameter.default)
