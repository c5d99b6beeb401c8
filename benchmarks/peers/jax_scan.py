"""JAX, with each epoch compiled as one ``lax.scan``."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from benchmarks.peers.preparation import prepare
from nbmlp.benchmark.job import ALPHA, LEARNING_RATE, Job

Layers = list[tuple[jax.Array, jax.Array]]
State = tuple[Layers, Any]

_OPTIMIZER = optax.adam(LEARNING_RATE)


def fit(job: Job, X: np.ndarray, y: np.ndarray) -> list[float]:
    """Train a new classifier and return each epoch's loss."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", job.dtype == "float64")
    prepared = prepare(job, X, y)
    features, labels, layers = jax.device_put((prepared.X, prepared.labels, prepared.layers))
    state = layers, _OPTIMIZER.init(layers)
    losses = []
    for batches in prepared.epochs:
        state, loss = _train_epoch(state, features, labels, batches)
        losses.append(float(loss))
    return losses


@partial(jax.jit, donate_argnames="state")
def _train_epoch(
    state: State, features: jax.Array, labels: jax.Array, batches: jax.Array
) -> tuple[State, jax.Array]:
    def train_batch(state: State, rows: jax.Array) -> tuple[State, jax.Array]:
        layers, optimizer_state = state
        loss, gradients = jax.value_and_grad(_batch_loss)(layers, features[rows], labels[rows])
        changes, optimizer_state = _OPTIMIZER.update(gradients, optimizer_state)
        return (optax.apply_updates(layers, changes), optimizer_state), loss

    state, batch_losses = jax.lax.scan(train_batch, state, batches)
    return state, jnp.mean(batch_losses)


def _batch_loss(layers: Layers, features: jax.Array, labels: jax.Array) -> jax.Array:
    hidden, squares = features, 0.0
    for weights, bias in layers:
        logits = hidden @ weights + bias
        hidden = jax.nn.relu(logits)
        squares += jnp.square(weights).sum()
    if logits.shape[1] == 1:
        row_losses = optax.sigmoid_binary_cross_entropy(logits[:, 0], labels)
    else:
        row_losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
    return (row_losses.sum() + 0.5 * ALPHA * squares) / len(labels)
