"""What is checked on a GPU. Each function takes the device's name, and returns what it found.

A kernel takes seconds to compile, and depends on the runner, the type and the formulas. So all
the stages train one kind of model, and only some of them predict on the GPU.
"""

import contextlib
import time
import types
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from nbmlp import MLPClassifier, fit_many
from nbmlp.backends.cuda import toolchain
from nbmlp.backends.cuda.device import get_device
from nbmlp.backends.cuda.interface import Device
from nbmlp.backends.placement import Placement

LAYERS = 54, 100, 7
BATCH_SIZE = 200
# Rounding gives far less, but in float32 it can also put an input on the other side of ReLU's kink.
_TOLERANCES = {"float32": 1e-3, "float64": 1e-9}
_TIMED_SECONDS = 0.5
_TIMED_BATCHES = 2, 20, 200  # in an epoch


class MismatchError(Exception):
    """The GPU's result is not the CPU's."""


def versions(device: str) -> str:
    """List the CUDA packages and libraries."""
    return "\n".join(f"{name:<16} {version}" for name, version in toolchain.versions().items())


def describe(device: str) -> str:
    """Open the GPU, and name it."""
    return description(_gpu(device))


def description(gpu: Device) -> str:
    """Give a GPU's name, capability and size."""
    capability = "{}.{}".format(*gpu.compute_capability)
    details = f"{gpu.n_multiprocessors} multiprocessors, {gpu.n_bytes / 2**30:.1f} GiB"
    return f"{gpu.name} (compute capability {capability}, {details})"


def dense(device: str, dtype: str, predicts: bool) -> str:
    """Train on a NumPy array and, if it `predicts`, do that on the GPU too."""
    X, y = _data(dtype)
    model = _fit(_model(device, dtype), X, y)
    return _verdict(_difference(model, X, y, model.predict_proba(X) if predicts else None))


def sparse_input(device: str, predicts: bool) -> str:
    """The same, on a CSR array with a fifth of its entries."""
    X, y = _data("float32")
    X = sparse.csr_array(X * (X > 0.84))
    model = _fit(_model(device, "float32"), X, y)
    return _verdict(_difference(model, X, y, model.predict_proba(X) if predicts else None))


def device_array(device: str) -> str:
    """Train and predict on an array that is on the GPU, as CuPy's or PyTorch's would be."""
    X, y = _data("float32")
    with contextlib.closing(_gpu(device).open_stream()) as stream:
        address = stream.allocate(X.nbytes)
        stream.upload(address, X)
        stream.wait()
        interface = X.__array_interface__ | {"data": (address, False), "version": 3}
        on_gpu = types.SimpleNamespace(__cuda_array_interface__=interface)
        model = _fit(_model(device, "float32"), on_gpu, y)
        probabilities = model.predict_proba(on_gpu)
    return _verdict(_difference(model, X, y, probabilities))


def shared_launches(device: str) -> str:
    """Train models of different widths and seeds together, on three blocks each and on one."""
    X, y = _data("float64")
    n_blocks, differences = _gpu(device).n_multiprocessors, []
    for n_models in max(2, n_blocks // 3), n_blocks:
        models = [_model(device, "float64").set_params(random_state=n) for n in range(n_models)]
        models[0].set_params(hidden_layer_sizes=LAYERS[1] + 1)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit_many(models, X, y)
        differences += [_difference(model, X, y) for model in models]
    return _verdict(max(differences))


def repeated_calls(device: str) -> str:
    """Call `partial_fit` for each epoch, which uses the previous call's memory and graphs."""
    X, y = _data("float32")
    model = _model(device, "float32")
    for _ in range(model.max_iter):
        model.partial_fit(X, y, classes=np.unique(y))
    return _verdict(_difference(model, X, y))


def step_time(device: str) -> str:
    """Divide a fit's time by its steps. Epochs are long, unless the GPU is too slow for that."""
    model = _fit(_model(device, "float32"), *_data("float32"))  # which loads the kernel
    model.set_params(max_iter=10**6, n_iter_no_change=10**6, max_time=_TIMED_SECONDS)
    for n_batches in _TIMED_BATCHES:
        X, y = _data("float32", n_batches)
        started = time.perf_counter()
        _fit(model, X, y)
        seconds = time.perf_counter() - started
        if model.n_iter_ < 10:
            break
    step = 1e6 * seconds / (model.n_iter_ * n_batches)
    layers = "-".join(map(str, LAYERS))
    return f"{step:.1f} us ({layers}, batches of {BATCH_SIZE}, {n_batches} to an epoch, float32)"


def _gpu(device: str) -> Device:
    return get_device(Placement.parse(device).gpu or 0)


def _data(dtype: str, n_batches: float = 2.5) -> tuple[NDArray[Any], NDArray[Any]]:
    """Make classes that can be learned. By default, the last batch is a short one."""
    n_samples, n_features, n_classes = int(n_batches * BATCH_SIZE), LAYERS[0], LAYERS[-1]
    generator = np.random.default_rng(0)
    y = np.arange(n_samples) % n_classes
    centres = generator.normal(scale=0.3, size=(n_classes, n_features))
    X = centres[y] + generator.normal(size=(n_samples, n_features))
    return X.astype(dtype), y


def _model(device: str, dtype: str) -> MLPClassifier:
    return MLPClassifier(
        LAYERS[1:-1], batch_size=BATCH_SIZE, max_iter=3, random_state=0, dtype=dtype, device=device
    )


def _fit(model: MLPClassifier, X: Any, y: NDArray[Any]) -> MLPClassifier:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(X, y)


def _difference(model: MLPClassifier, X: Any, y: NDArray[Any], probabilities: Any = None) -> float:
    """Give the largest difference from the same fit on the CPU, or raise `MismatchError`.

    `probabilities` are those that the GPU predicted. Without them, the CPU uses the GPU's weights.
    """
    reference = _fit(clone(model).set_params(device="cpu"), X, y)
    if probabilities is None:
        probabilities = model.set_params(device="cpu").predict_proba(X)
    differences = {
        "losses": np.abs(np.subtract(model.loss_curve_, reference.loss_curve_)).max(),
        "probabilities": np.abs(probabilities - reference.predict_proba(X)).max(),
    }
    tolerance = _TOLERANCES[model.dtype]
    for name, difference in differences.items():
        if not difference <= tolerance:  # NaN fails too
            raise MismatchError(
                f"The {name} differ from the CPU's by {difference:.1e}, more than {tolerance:.0e}."
            )
    return float(max(differences.values()))


def _verdict(difference: float) -> str:
    return f"differs from the CPU by {difference:.1e}"
