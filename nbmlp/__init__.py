"""Drop-in scikit-learn MLPs, trained by parallel Numba kernels and extended in NumPy."""

from nbmlp.backends.interface import DeviceError
from nbmlp.estimators.classifier import MLPClassifier
from nbmlp.estimators.many import fit_many
from nbmlp.estimators.regressor import MLPRegressor
from nbmlp.export.from_sklearn import from_sklearn
from nbmlp.export.onnx import to_onnx
from nbmlp.export.to_sklearn import to_sklearn
from nbmlp.graph.operations import stop_gradient
from nbmlp.graph.random import Random
from nbmlp.graph.scalars import elementwise
from nbmlp.graph.tracing import FormulaError
from nbmlp.hookspecs import hookimpl
from nbmlp.network.objective import Objective
from nbmlp.network.parts import Activation, Loss, Optimizer, Regularizer
from nbmlp.network.settings import Learnable
from nbmlp.registry import PluginWarning
from nbmlp.tabular.estimators import TabularMLPClassifier, TabularMLPRegressor

__version__ = "0.1.0"

__all__ = [
    "Activation",
    "DeviceError",
    "FormulaError",
    "Learnable",
    "Loss",
    "MLPClassifier",
    "MLPRegressor",
    "Objective",
    "Optimizer",
    "PluginWarning",
    "Random",
    "Regularizer",
    "TabularMLPClassifier",
    "TabularMLPRegressor",
    "elementwise",
    "fit_many",
    "from_sklearn",
    "hookimpl",
    "stop_gradient",
    "to_onnx",
    "to_sklearn",
]
