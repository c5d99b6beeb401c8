"""Checking a network that was not traced here, since kernels trust its every shape and index."""

import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, get_args

import numpy as np

from nbmlp.graph.nodes import BATCH, ONE, SCALAR, Frozen, Shape
from nbmlp.graph.operations import OPERATIONS
from nbmlp.graph.random import SEED, STEP
from nbmlp.network.description import Network, Task
from nbmlp.network.objective import LEARNING_RATE, PENALTY_SHARE, PER_WEIGHT
from nbmlp.network.parameters import (
    COEF,
    CONSTRAINT,
    GRADIENT,
    MASK,
    STATISTIC,
    STEPPED,
    Parameter,
    Role,
    by_array,
    entry_name,
    layer_input,
    name_of,
)

_ARITIES = (
    {name: operation.arity for name, operation in OPERATIONS.items()}
    | dict.fromkeys(["input", "constant", "size", "index", "batch"], 0)
    | dict.fromkeys(["spread", "sum", "max", "slice", "pad", "cumsum"], 1)
    | dict.fromkeys(["product", "gather", "scatter"], 2)
)
_SUPPLIED = SEED, STEP, LEARNING_RATE, PER_WEIGHT
# Buffers are found by name, so no name may be one of a solver's, whose shape would differ.
_VALUE_PREFIXES = "setting/", "array/", "random/stream"


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def verify(network: Network) -> None:
    """Raise an error, usually ValueError, unless tracing could have given this network."""
    require(network.task in get_args(Task), "the task is unknown")
    hash(network.formulas)  # plans are remembered by them
    shapes = verify_nodes(network.graph, network.sizes)
    _verify_sizes(network)
    _verify_inputs(network)
    _verify_outputs(network, shapes)


def verify_nodes(graph: Frozen, sizes: Mapping[str, int]) -> dict[str, Shape]:
    """Check each node against the table of operations, and give the outputs' shapes."""
    rows, outputs = graph
    for axis, size in sizes.items():
        require(isinstance(size, int | np.integer) and size > 0, f"axis {axis} has length {size}")
    shapes: list[Shape] = []
    for number, (op, args, shape, detail) in enumerate(rows):
        node = f"node {number}, {op!r},"
        require(op in _ARITIES, f"{node} is not a known operation")
        require(len(args) == _ARITIES[op], f"{node} needs {_ARITIES[op]} arguments")
        require(all(_is_below(i, number) for i in args), f"{node} must follow its arguments")
        require(_is_shape(shape, {*sizes, BATCH}), f"{node} has an unknown axis")
        require(
            _is_valid(op, [shapes[i] for i in args], shape, detail, sizes),
            f"{node} cannot have the shape {shape} and the detail {detail!r}",
        )
        shapes.append(shape)
    require(all(_is_below(i, len(rows)) for _, i in outputs), "an output is not a node")
    return {name: shapes[i] for name, i in outputs}


def _is_below(index: Any, limit: int) -> bool:
    return type(index) is int and 0 <= index < limit


def _is_shape(shape: Any, axes: Any) -> bool:
    return type(shape) is tuple and len(shape) == 2 and all(axis in axes for axis in shape)


def _verify_sizes(network: Network) -> None:
    sizes, widths = network.sizes, network.widths
    require(sizes[ONE] == 1 and BATCH not in sizes, "a reserved axis has been given a length")
    for group, members in network.groups.items():
        for parameter in members:
            _verify_parameter(parameter, network)
        require(len({p.name for p in members}) == len(members), f"{group} has a parameter twice")
    for entries in by_array(network.parameters):
        places = [parameter.entry for parameter in entries]
        is_whole = places in ([None], list(range(len(entries))))
        is_even = len({(p.shape, p.role, p.is_trained) for p in entries}) == 1
        require(is_whole and is_even, f"the entries of {entries[0].name} are no vector")
    layers = [network.shape_of(matrix) for matrix in network.groups[COEF]]
    found = (*(rows for rows, _ in layers), layers[-1][1])
    problem = f"the layer sizes are both {found} and {widths}"
    require(
        len(found) == len(widths) and found[0] == widths[0] and found[-1] == widths[-1], problem
    )
    for (_, n_affine), n_units, n_outputs in zip(layers, widths[1:], found[1:], strict=True):
        require(0 < n_units <= n_outputs and n_affine % n_units == 0, problem)


def _verify_parameter(parameter: Parameter, network: Network) -> None:
    name, shape, role, group, layer, start, is_trained, rate, entry = parameter
    names = [entry_name(name_of(group, number), entry) for number in (layer, 0)]
    is_named = group.isidentifier() and name in names and (entry is None or role == "setting")
    is_placed = _is_below(layer, len(network.widths) - 1) and _is_shape(shape, network.sizes)
    is_cast = role in get_args(Role) and (role == "matrix" or shape[0] == ONE)
    has_numbers = all(x is None or isinstance(x, Real) for x in (start, rate))
    is_valid = is_named and is_placed and is_cast and has_numbers and type(is_trained) is bool
    require(is_valid and name not in network.values, f"{name} is no parameter")


def _is_valid(op: str, args: list[Shape], shape: Shape, detail: Any, sizes: Any) -> bool:
    """Tell whether a node's shape and detail suit its operation and its arguments' shapes."""
    if not args:
        return _is_valid_leaf(op, shape, detail, sizes)
    if op in OPERATIONS:
        return _is_broadcast(args, shape) and _is_elementwise_detail(op, detail)
    first, last = args[0], args[-1]
    match op:
        case "spread":
            return detail is None and _is_broadcast([first, shape], shape)
        case "sum" | "max":
            kept = (first[0], ONE) if detail else (ONE, first[1])
            return _is_below(detail, 2) and first[detail] != ONE and shape == kept
        case "product":
            a, b = first[:: -1 if detail == "tn" else 1], last[:: -1 if detail == "nt" else 1]
            agree = a[1] == b[0] and shape == (a[0], b[1])
            return detail in ("nn", "nt", "tn") and agree and ONE not in a + b
        case "gather" | "scatter":
            numbered = shape if op == "gather" else first
            return detail is None and last == (numbered[0], ONE) and shape[1] == first[1]
        case "slice" | "pad":
            part, whole = (shape, first) if op == "slice" else (first, shape)
            return shape[0] == first[0] and _is_inside(detail, part[1], whole[1], sizes)
    return type(detail) is bool and shape == first  # cumsum


def _is_valid_leaf(op: str, shape: Shape, detail: Any, sizes: Mapping[str, int]) -> bool:
    match op:
        case "constant":
            return shape == SCALAR and detail == repr(float(detail))
        case "size":
            return shape == SCALAR and (detail == BATCH or detail in sizes)
        case "index":
            return _is_below(detail, 2) and shape[detail] != ONE == shape[1 - detail]
        case "batch":
            return detail in ("X", "y", "sample_weight") and shape[0] == BATCH != shape[1]
    return type(detail) is str and BATCH not in shape  # input


def _is_broadcast(args: Sequence[Shape], shape: Shape) -> bool:
    return all({arg[dim] for arg in args} | {ONE} == {shape[dim], ONE} for dim in (0, 1))


def _is_elementwise_detail(op: str, detail: Any) -> bool:
    if op == "scalar":
        return bool(re.fullmatch("[0-9a-f]{32,40}", detail))
    return detail is None or op == "variable"  # whose label never reaches a plan


def _is_inside(detail: Any, part: str, whole: str, sizes: Mapping[str, int]) -> bool:
    start, step = detail
    if BATCH in (part, whole) or type(step) is not int or step == 0:
        return False
    last = start + (int(sizes[part]) - 1) * step
    return _is_below(start, sizes[whole]) and _is_below(last, sizes[whole])


def _verify_inputs(network: Network) -> None:
    values, sizes = network.values, network.sizes
    others = {PENALTY_SHARE, *(matrix.key(MASK) for matrix in network.groups[COEF])}
    for name, value in values.items():
        is_real = np.asarray(value).dtype.kind in "biuf"
        require(
            (name.startswith(_VALUE_PREFIXES) or name in others) and is_real,
            f"{name} is no setting",
        )
    known = dict.fromkeys((*_SUPPLIED, PENALTY_SHARE), SCALAR)
    known |= {key: p.shape for p in network.parameters for key in (p.name, p.key(STEPPED))}
    layouts: dict[str, list[bool]] = {}
    for op, _, shape, name in network.graph[0]:
        if op != "input":
            continue
        require(name in known or name in values, f"nothing supplies the input {name!r}")
        lengths = () if shape == SCALAR else tuple(sizes[axis] for axis in shape)
        fits = shape == known[name] if name in known else np.shape(values[name]) == lengths
        layout = [axis == ONE for axis in shape]  # a column is stored in its own way
        require(
            fits and layouts.setdefault(name, layout) == layout,
            f"the input {name!r} cannot have the shape {shape}",
        )


def _verify_outputs(network: Network, shapes: Mapping[str, Shape]) -> None:
    sizes, widths = network.sizes, network.widths
    columns = {"raw": widths[-1], "loss": 1, "training_loss": 1}
    columns |= {layer_input(i): sizes[W.shape[0]] for i, W in enumerate(network.groups[COEF])}
    measured = {parameter.key(STATISTIC) for parameter in network.formulas.statistics}
    require(shapes.keys() >= {*columns, *measured}, "an output is missing")
    columns["prediction"] = network.n_targets
    kinds, penalties = (GRADIENT, CONSTRAINT, STATISTIC), network.formulas.penalties
    of_parameters = {p.key(kind): p.shape for p in network.parameters for kind in kinds}
    for name, shape in shapes.items():
        if name in of_parameters:
            fits = shape == of_parameters[name]
        else:
            fits = name in penalties or (shape[0], sizes.get(shape[1])) == (BATCH, columns[name])
        require(fits, f"the output {name!r} cannot have the shape {shape}")
