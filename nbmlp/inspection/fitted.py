"""Reading a fitted estimator, and checking data against it, without changing it."""

from typing import Any

import numpy as np

from nbmlp.backends.cuda.arrays import DeviceArray
from nbmlp.backends.interface import Workspace
from nbmlp.estimators import inputs, parameters
from nbmlp.estimators.base import BaseMLP
from nbmlp.estimators.model import Model, kept_model, read_model
from nbmlp.estimators.predicting import read_features
from nbmlp.network.initialization import without_absent
from nbmlp.network.parameters import Weights
from nbmlp.network.parts import Loss
from nbmlp.registry import bind, is_available
from nbmlp.training import device_input, tables
from nbmlp.training.flat import FlatLayout, Vector
from nbmlp.training.options import Data
from nbmlp.training.predictor import load_scalars


def model_of(estimator: Any) -> Model:
    """Give a fitted estimator's model, without its weights, and refuse anything else."""
    if not isinstance(estimator, BaseMLP):
        raise TypeError(
            f"model must be an nbmlp.MLPClassifier or nbmlp.MLPRegressor, not {type(estimator)}. "
            "For a pipeline, pass its last step and the transformed X."
        )
    return kept_model(estimator)


class Fitted:
    """An estimator's model and device."""

    def __init__(self, estimator: Any) -> None:
        self._estimator, self.model = estimator, model_of(estimator)
        self.network, self.placement = self.model.network, parameters.placement(estimator)
        load_scalars(self.network)
        self.layout = FlatLayout(self.network)
        self.target_scale = vars(estimator).get("target_scale_", 1.0)

    def features(self, X: Any) -> Any:
        """Check `X`, and make it a table of the type that a prediction would compute in."""
        X, dtype, _ = read_features(self._estimator, self.model, X)
        if isinstance(X, np.ndarray):  # only the plans of predictions look at the values
            tables.check_finite(X, X.dtype)
        elif isinstance(X, DeviceArray):
            device_input.checked(X, X.dtype, self.placement)
        return tables.as_table(X, dtype)

    def data(self, X: Any, y: Any, sample_weight: Any = None) -> Data:
        """Check and encode data as `partial_fit` would: `y` may lack some of the classes."""
        estimator, model = self._estimator, self.model
        dtype = parameters.explicit_dtype(estimator.dtype)
        if dtype is None and (self.placement.gpu is not None or model.dtype != np.float32):
            dtype = model.dtype  # only a float32 model on the CPU follows X
        given = X, y, sample_weight
        X, y, sample_weight = inputs.for_training(estimator, given, dtype, self.placement)
        loss = model.source["loss"]
        loss = bind(Loss, loss) if is_available(Loss, loss) else None
        y = model.targets.as_edited(vars(estimator)).encode(y, X.dtype, loss)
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

    def weights(self, dtype: Any, vector: Any = None) -> Weights:
        """Read the model's weights, with the trained ones from `vector` if there is one."""
        values = read_model(self._estimator, dtype).weights
        if vector is None:
            return values
        given = self.layout.unpack(self.vector(vector, "weights", dtype))
        return values | without_absent(given, self.network)

    def open(self, dtype: Any) -> Workspace:
        return self.placement.open(dtype, self.network.sizes)
