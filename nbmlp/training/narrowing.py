"""Predicting a few sparse rows from only the weights that their entries multiply.

Each entry becomes a feature of its own, with its row of each matrix. The terms and their order stay
the same, so the result does too, and the time does not grow with the number of features.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from nbmlp.graph.calls import Buffer, Call, Plan
from nbmlp.graph.nodes import BATCH
from nbmlp.network.description import Network
from nbmlp.network.parameters import COEF
from nbmlp.network.weights import held_shape

_FEWEST = 8  # features, which are a power of two so that calls share their workspaces
_MOST_DENSE = 2**13  # elements, in rows that are made dense

Matrices = list[tuple[int, tuple[int, ...]]]  # each one's place among the weights, and its shape


def narrowed(X: Any, arrays: Sequence[Any], matrices: Matrices) -> tuple[Any, Sequence[Any]]:
    """Give a narrower X and its weights, or else those that came."""
    X, n_rows = X.tocsr(), X.shape[0]
    n_entries = int(X.indptr[-1])
    n_features = max(_FEWEST, 1 << (n_entries - 1).bit_length())
    is_few = n_rows * n_features <= _MOST_DENSE
    if not matrices or not (is_few or n_features < X.shape[1] // 2):
        return X, arrays
    if any(getattr(arrays[place], "shape", None) != shape for place, shape in matrices):
        return X, arrays
    X = X if X.has_sorted_indices else X.sorted_indices()
    features, values, arrays = np.zeros(n_features, np.intp), X.data[:n_entries], list(arrays)
    features[:n_entries] = X.indices[:n_entries]
    for place, _ in matrices:
        matrix = arrays[place]  # `take` is quicker, but would copy the whole of a strided one
        arrays[place] = matrix.take(features, 0) if matrix.flags.c_contiguous else matrix[features]
    if not is_few:
        entries = values, np.arange(n_entries, dtype=X.indptr.dtype), X.indptr
        return sparse.csr_array(entries, shape=(n_rows, n_features)), arrays
    dense = np.zeros((n_rows, n_features), X.dtype)
    if n_rows == 1:
        dense[0, :n_entries] = values
    else:
        dense[np.repeat(np.arange(n_rows), np.diff(X.indptr)), np.arange(n_entries)] = values
    return dense, arrays


def _features_axis(network: Network) -> str:
    return network.groups[COEF][0].shape[0]


def with_features(network: Network, n_features: int) -> Network:
    """Make the network for a narrowed X."""
    if n_features == network.widths[0]:
        return network
    sizes = network.sizes | {_features_axis(network): n_features}
    return dataclasses.replace(network, sizes=sizes, widths=(n_features, *network.widths[1:]))


def matrices_of(network: Network, plan: Plan) -> Matrices:
    """List the weights that a sparse X multiplies, if its features have no other use."""
    axis, multiplied = _features_axis(network), set()
    for call in plan.calls:
        buffers = [*call.operands, *(call.head.args if call.head else ())]
        others = [b for b in buffers if axis in (*b.shape, b.name)]
        if axis in call.shape and not _only_scales(call):
            return []
        if axis not in call.shape and any(b not in _factors(call) for b in others):
            return []
        multiplied |= {buffer.name for buffer in others if buffer.kind != "temporary"}
    places = [(place, p) for place, p in enumerate(network.listed) if axis in p.shape]
    if multiplied != {parameter.name for _, parameter in places}:
        return []
    return [(place, held_shape(network, parameter)) for place, parameter in places]


def _factors(call: Call) -> Sequence[Buffer]:
    """List what a call multiplies, if it is a product of X or of a layer's input."""
    head = call.head
    return head.args if head and (head.op == "sparse_product" or head.detail == "nn") else ()


def _only_scales(call: Call) -> bool:
    """Recognise fetching X, or multiplying it by something, which leaves its zeros as they are."""
    if call.formula is None or call.head:
        return call.head is not None and call.head[:2] == ("batch", "X")
    ops = [instruction.op for instruction in call.formula.instructions]
    reads_x = any(buffer.shape == call.shape for buffer in call.operands_of("load"))
    return ops == ["load", "load", "multiply", "store"] and reads_x and BATCH in call.shape
