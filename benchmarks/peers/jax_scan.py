"""JAX, with each epoch compiled as one ``lax.scan``."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.peers.preparation import Prepared, activation_name, prepare, prepare_each
from nbmlp import DeviceError
from nbmlp.benchmark.job import ALPHA, LEARNING_RATE, Job

Layers = list[tuple[jax.Array, jax.Array]]
State = tuple[Layers, Any]

_OPTIMIZER = optax.adam(LEARNING_RATE)


def fit(job: Job, X: np.ndarray, y: np.ndarray) -> list[float]:
    """Train a new classifier and return each epoch's loss."""
    jax.config.update("jax_enable_x64", job.dtype == "float64")
    # Arrays put on a named device would be committed to it, and the second epoch compiled anew.
    with jax.default_device(_find_device(job)):
        return train(
            prepare(job, X, y), run_ahead=job.gpu is not None, activation=activation_name(job)
        )


def train(prepared: Prepared, run_ahead: bool, activation: str = "relu") -> list[float]:
    """Return each epoch's loss. With `run_ahead`, shuffle while earlier epochs still train."""
    features, labels, layers = jax.device_put((prepared.X, prepared.labels, prepared.layers))
    state = layers, _OPTIMIZER.init(layers)
    losses = []
    for batches in prepared.epochs:
        # The next shuffle overwrites `batches`, perhaps before JAX has read them.
        state, loss = _train_epoch(
            state, features, labels, batches.copy() if run_ahead else batches, activation
        )
        losses.append(loss if run_ahead else float(loss))
    return [float(loss) for loss in losses]


def fit_together(job: Job, X: np.ndarray, y: np.ndarray) -> list[float]:
    """Train the job's models under ``vmap``, and return each epoch's mean loss."""
    with jax.default_device(_find_device(job)):
        models = prepare_each(job, X, y)
        stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *(m.layers for m in models))
        features, labels, layers = jax.device_put((models[0].X, models[0].labels, stacked))
        state, losses = (layers, jax.vmap(_OPTIMIZER.init)(layers)), []
        for batches in zip(*(model.epochs for model in models), strict=True):
            state, loss = _train_epoch_of_each(state, features, labels, np.array(batches, np.int32))
            losses.append(loss)
        return [float(loss.mean()) for loss in losses]


def fit_until(
    job: Job, X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray, accuracy: float
) -> None:
    """Train until the test accuracy is reached. Only a process's first call compiles."""
    with jax.default_device(_find_device(job)):
        prepared = prepare(job, X, y)
        features, labels, layers, test = jax.device_put((*prepared[:3], X_test))
        state = layers, _OPTIMIZER.init(layers)
        for batches in prepared.epochs:
            state, _ = _train_epoch(state, features, labels, batches)
            if (np.argmax(_compiled_logits(state[0], test), axis=1) == y_test).mean() >= accuracy:
                return
    raise RuntimeError(f"it did not reach an accuracy of {accuracy}")


def _find_device(job: Job) -> jax.Device:
    if job.gpu is None:
        jax.config.update("jax_platforms", "cpu")
        return jax.devices("cpu")[0]
    try:
        return jax.devices("cuda")[job.gpu]
    except (RuntimeError, IndexError) as error:
        raise DeviceError(f"JAX {jax.__version__} cannot use {job.device}: {error}") from error


@partial(jax.jit, donate_argnames="state", static_argnames="activation")
def _train_epoch(
    state: State,
    features: jax.Array,
    labels: jax.Array,
    batches: jax.Array,
    activation: str = "relu",
) -> tuple[State, jax.Array]:
    def train_batch(state: State, rows: jax.Array) -> tuple[State, jax.Array]:
        layers, optimizer_state = state
        loss, gradients = jax.value_and_grad(_batch_loss)(
            layers, features[rows], labels[rows], activation
        )
        changes, optimizer_state = _OPTIMIZER.update(gradients, optimizer_state)
        return (optax.apply_updates(layers, changes), optimizer_state), loss

    state, batch_losses = jax.lax.scan(train_batch, state, batches)
    return state, jnp.mean(batch_losses)


_train_epoch_of_each = jax.jit(jax.vmap(_train_epoch, (0, None, None, 0)), donate_argnums=0)


def _logits(layers: Layers, hidden: jax.Array, activation: str = "relu") -> jax.Array:
    # Unlike nbmlp's and PyTorch's, JAX's gelu is an approximation by default.
    settings = {"approximate": False} if activation == "gelu" else {}
    for weights, bias in layers:
        logits = hidden @ weights + bias
        hidden = getattr(jax.nn, activation)(logits, **settings)
    return logits


_compiled_logits = jax.jit(_logits)


def _batch_loss(
    layers: Layers, features: jax.Array, labels: jax.Array, activation: str
) -> jax.Array:
    logits = _logits(layers, features, activation)
    squares = sum(jnp.square(W).sum() for W, _ in layers)
    if logits.shape[1] == 1:
        row_losses = optax.sigmoid_binary_cross_entropy(logits[:, 0], labels)
    else:
        row_losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return (row_losses.sum() + 0.5 * ALPHA * squares) / len(labels)
