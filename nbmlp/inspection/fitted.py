"""Reading a fitted estimator, and checking data against it, without changing it."""

import copy
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from nbmlp.backends.cuda.arrays import DeviceArray
from nbmlp.backends.interface import Workspace
from nbmlp.estimators import inputs, parameters, weights
from nbmlp.estimators.base import BaseMLP
from nbmlp.network.initialization import Parameters, without_absent
from nbmlp.training import device_input, tables
from nbmlp.training.flat import FlatLayout, Vector
from nbmlp.training.options import Data
from nbmlp.training.prediction import load_scalars


class Fitted:
    """An estimator's network, weights and device."""

    def __init__(self, model: Any) -> None:
        if not isinstance(model, BaseMLP):
            raise TypeError(
                f"model must be an nbmlp.MLPClassifier or nbmlp.MLPRegressor, not {type(model)}. "
                "For a pipeline, pass its last step and the transformed X."
            )
        check_is_fitted(model)
        self._model = copy.copy(model)  # encoding targets may set attributes
        self.network, self.placement = model._state["network"], parameters.placement(model)
        load_scalars(self.network)
        self.layout = FlatLayout(self.network)
        self.graph, self.shapes = self.network["graph"], tuple(self.network["parameters"].items())
        self.target_scale = vars(model).get("target_scale_", 1.0)
        # As in prediction, a float32 model on the CPU follows X unless it was told its type.
        self._trained_dtype = np.dtype(model._state["dtype"])
        self._dtype = parameters.explicit_dtype(model.dtype)
        if self._dtype is None and (self.placement.gpu is not None or self._trained_dtype != "f4"):
            self._dtype = self._trained_dtype

    def features(self, X: Any) -> Any:
        """Check `X`, and make it a table of the type to compute in."""
        X = inputs.for_prediction(self._model, X, self._dtype, self.placement)
        if isinstance(X, np.ndarray):  # only the plans of predictions look at the values
            tables.check_finite(X, X.dtype)
        elif isinstance(X, DeviceArray):
            device_input.checked(X, X.dtype, self.placement)
        is_single = np.result_type(self._trained_dtype, X.dtype) == np.float32
        return tables.as_table(X, self._dtype or np.dtype(np.float32 if is_single else np.float64))

    def data(self, X: Any, y: Any, sample_weight: Any = None) -> Data:
        """Check and encode data as `partial_fit` would: `y` may lack some of the classes."""
        model, network = self._model, self.network
        X, y = inputs.for_training(model, X, y, self._dtype, self.placement, reset=False)
        options = {"subset": True} if is_classifier(model) else {}
        _, n_targets, y = model._encode(y, X.dtype, network, **options)
        if n_targets != network["n_targets"]:
            raise ValueError(
                f"y has {n_targets} columns, but the model was fitted to {network['n_targets']}."
            )
        model._check_targets_if_able(y, model._state["traced_from"]["loss"])
        sample_weight = device_input.to_host(sample_weight, "sample_weight", self.placement)
        return Data(X, y, tables.as_weights(sample_weight, y))

    def vector(self, values: Any, name: str, dtype: Any = float) -> Vector:
        """Check a flat vector with a number for each weight, each within the range of `dtype`."""
        vector = np.asarray(values)
        if vector.dtype.kind not in "biuf" or vector.shape != (self.layout.size,):
            raise ValueError(
                f"{name} must be {self.layout.size} real numbers in a flat vector, as get_weights "
                f"returns, but has shape {vector.shape} and type {vector.dtype}."
            )
        vector = vector.astype(float, copy=False)
        if not np.abs(vector).max() <= float(np.finfo(dtype).max):
            raise ValueError(
                f"{name} contains NaN, infinity or a value too large for {np.dtype(dtype)}."
            )
        return vector

    def parameters(self, dtype: Any, vector: Any = None) -> Parameters:
        """Read the model's parameters, with the trained ones from `vector` if there is one."""
        values = weights.from_attributes(vars(self._model), self.network, dtype)
        if vector is None:
            return values
        given = self.layout.unpack(self.vector(vector, "weights", dtype))
        return values | without_absent(given, self.network)

    def open(self, dtype: Any) -> Workspace:
        return self.placement.open(dtype, self.network["sizes"])
