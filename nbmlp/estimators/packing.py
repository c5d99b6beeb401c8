"""Between a model and the plain arrays and containers that are saved."""

import contextlib
import itertools
import zlib
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

from nbmlp.estimators.migration import for_this_python, from_format_1
from nbmlp.estimators.model import KEPT, Model
from nbmlp.estimators.scaling import Scaling
from nbmlp.estimators.targets import PLAIN, Classes, Form, Quantities, Targets
from nbmlp.graph.random import COUNTER_LIMIT
from nbmlp.network.description import Network
from nbmlp.network.rules import BARE_STATES, Rule, verify_rule
from nbmlp.network.verification import require, verify
from nbmlp.training.averaging import ITERATE
from nbmlp.training.options import Progress
from nbmlp.training.predictor import Predictor

FORMAT_VERSION = 2
PACKED = "_state"  # the saved attribute that stands for the model
_FITTED = "coefs_", "intercepts_", "learned_params_", "classes_", "target_offset_", "target_scale_"
_BIT_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"


def pack(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Replace the model among a fitted estimator's attributes by its plain form."""
    saved = dict(attributes)
    model: Model = saved.pop(KEPT)
    generator = model.progress["random_state"]
    packed = {
        "format": FORMAT_VERSION,
        "dtype": model.dtype.name,
        "network": model.network.as_plain(),
        "traced_from": model.source,
        "progress": {**model.progress, "random_state": generator.get_state(legacy=False)},
        "shares_generator": generator is saved.get("random_state"),
    }
    if model.rule and model.rule.source["solver"] not in tuple(BARE_STATES):  # always at hand
        packed["rule"] = dict(vars(model.rule))
    if model.targets.form != PLAIN:
        packed["form"] = tuple(model.targets.form)
    if isinstance(model.targets, Classes):
        saved["_sparse_labels"] = model.targets.is_sparse
    elif model.targets.first_rows is not None:
        saved["_first_targets"] = model.targets.first_rows
    return saved | {PACKED: packed | {"checksum": checksum(packed, saved)}}


def unpack(saved: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `pack`, or raise ValueError if the model is newer than this code, or damaged."""
    attributes = dict(saved)
    packed = attributes.pop(PACKED)
    with reading_format(packed, FORMAT_VERSION, oldest=1):
        require(packed["dtype"] in ("float32", "float64"), "its dtype is unknown")
        plain = from_format_1(packed["network"]) if packed["format"] == 1 else packed["network"]
        verify(network := Network.from_plain(plain))
        rule = Rule(**packed["rule"]) if "rule" in packed else None
        if rule:
            verify_rule(rule, network.formulas.trained, network.sizes)
        _verify_progress(progress := packed["progress"], network, rule)
        require(packed["checksum"] == checksum(packed, saved), "its checksum does not match")
        generator = _generator(progress["random_state"])
        progress = progress | {
            "random_state": saved["random_state"] if packed["shares_generator"] else generator,
            "order": None if progress["order"] is None else np.asarray(progress["order"]),
        }
        source, targets = packed["traced_from"], _take_targets(attributes, network)
        targets = targets._replace(form=Form(*packed.get("form", ())))
    current, dtype = for_this_python(network, source), np.dtype(packed["dtype"])
    model = Model(current, source, dtype, targets, Predictor(current), {}, progress, rule)
    return attributes | {KEPT: model}


def _take_targets(attributes: dict[str, Any], network: Network) -> Targets:
    if network.task != "regression":
        return Classes(attributes["classes_"], network.task, attributes.pop("_sparse_labels"))
    scaling = None
    if "target_scale_" in attributes:
        scaling = Scaling(attributes["target_offset_"], attributes["target_scale_"])
    return Quantities(network.n_targets, scaling, attributes.pop("_first_targets", None))


@contextlib.contextmanager
def reading_format(packed: Any, current: int, oldest: int | None = None) -> Iterator[None]:
    """Check a saved dict's version, and blame any error in reading it on damage."""
    version = packed.get("format") if isinstance(packed, dict) else None
    if isinstance(version, int) and version > current:
        raise ValueError(
            f"This model was saved in format {version} by a newer nbmlp, and this one reads "
            f"formats up to {current}. Upgrade nbmlp to load it."
        )
    try:
        require(version in range(oldest or current, current + 1), "it has no known format version")
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(
            f"This saved model is damaged: {problem}. Restore the file, or fit again."
        ) from error


def checksum(packed: Mapping[str, Any], attributes: Mapping[str, Any]) -> int:
    """Summarise the formulas, the progress, and the attributes that predictions depend on."""
    parts = [packed["dtype"], packed["network"], packed["progress"]]
    if "rule" in packed:
        parts.append(packed["rule"] | {"source": None})
    return crc_of(parts + [attributes.get(name) for name in _FITTED])


def crc_of(value: Any, crc: int = 0) -> int:
    """Add a value to a checksum, whatever its order in memory and whichever library reloaded it."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        value = value.tolist()
    if isinstance(value, list | tuple):
        for item in (len(value), *value):
            crc = crc_of(item, crc)
        return crc
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        array = np.ascontiguousarray(value, value.dtype.newbyteorder("<"))
        return zlib.crc32(array.reshape(-1).data, crc_of((array.dtype.str, array.shape), crc))
    value = value.item() if isinstance(value, np.generic) else value
    return zlib.crc32(repr(value).encode(), crc) if isinstance(value, str | int | float) else crc


def _verify_progress(progress: Progress, network: Network, rule: Rule | None) -> None:
    for name in sorted(Progress.__required_keys__):
        kind, value = Progress.__annotations__[name], cast(dict[str, Any], progress)[name]
        require(kind is not int or (isinstance(value, Integral) and int(value) >= 0), f"bad {name}")
        require(kind is not float or isinstance(value, Real), f"bad {name}")
    require(progress["seed"] < COUNTER_LIMIT, "bad seed")
    if progress["split"] is not None:
        _generator(progress["split"])
    if (order := progress["order"]) is not None:
        is_inside = order.dtype.kind == "i" and 0 <= order.min() <= order.max() < len(order)
        require(order.ndim == 1 and is_inside, "bad order of rows")
    shapes = {parameter.name: network.shape_of(parameter) for parameter in network.parameters}
    kinds = ITERATE, *itertools.chain(*BARE_STATES.values())
    owners = {p.key(kind): p.name for p in network.parameters for kind in kinds}
    owners |= rule.moments if rule else {}
    arrays = [(owners[key], array) for key, array in progress["moments"].items()]
    if best := progress.get("best"):
        require(best["weights"].keys() == shapes.keys(), "bad best epoch")
        arrays += [(owners[key], array) for key, array in best["moments"].items()]
        arrays += best["weights"].items()
    for name, array in arrays:
        is_right = array.shape == shapes[name] and array.dtype.kind == "f"
        require(is_right, f"{name} is not {shapes[name]} floats")


def _generator(position: dict[str, Any]) -> np.random.RandomState:
    require(position["bit_generator"] in _BIT_GENERATORS, "its random generator is unknown")
    # NumPy takes these offsets into its buffers on trust.
    offsets = (position["state"].get("pos", 0), 624), (position.get("buffer_pos", 0), 4)
    require(all(0 <= offset <= most for offset, most in offsets), "bad random generator")
    generator = np.random.RandomState(getattr(np.random, position["bit_generator"])(0))
    generator.set_state(position)
    return generator
