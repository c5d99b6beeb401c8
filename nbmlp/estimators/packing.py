"""Between a model's state and the plain arrays and containers that are saved."""

import contextlib
import zlib
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any, cast

import numpy as np

from nbmlp.estimators.state import FORMAT_VERSION, State
from nbmlp.graph.random import COUNTER_LIMIT
from nbmlp.network.description import Network
from nbmlp.network.initialization import shape_of
from nbmlp.network.verification import require, verify
from nbmlp.training.options import Progress

_FITTED = "coefs_", "intercepts_", "learned_params_", "classes_", "target_offset_", "target_scale_"
_BIT_GENERATORS = "MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"


def pack(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Make the plain form of the state among a fitted model's attributes."""
    state = attributes["_state"]
    generator = state["progress"]["random_state"]
    packed = state | {
        "progress": state["progress"] | {"random_state": generator.get_state(legacy=False)},
        "shares_generator": generator is attributes.get("random_state"),
    }
    return packed | {"checksum": checksum(packed, attributes)}


def unpack(attributes: Mapping[str, Any]) -> State:
    """Undo `pack`, or raise ValueError if the state is newer than this code, or damaged."""
    with reading_format(attributes["_state"], FORMAT_VERSION):
        return _unpack(attributes["_state"], attributes)


@contextlib.contextmanager
def reading_format(packed: Any, current: int) -> Iterator[None]:
    """Check a saved dict's version, and blame any error in reading it on damage."""
    version = packed.get("format") if isinstance(packed, dict) else None
    if isinstance(version, int) and version > current:
        raise ValueError(
            f"This model was saved in format {version} by a newer nbmlp, and this one reads "
            f"formats up to {current}. Upgrade nbmlp to load it."
        )
    try:
        require(version == current, "it has no known format version")
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(
            f"This saved model is damaged: {problem}. Restore the file, or fit again."
        ) from error


def checksum(packed: Mapping[str, Any], attributes: Mapping[str, Any]) -> int:
    """Summarise the formulas, the progress, and the attributes that predictions depend on."""
    parts = [packed["dtype"], packed["network"], packed["progress"]]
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


def _unpack(packed: dict[str, Any], attributes: Mapping[str, Any]) -> State:
    state = {name: packed[name] for name in State.__annotations__}
    require(state["dtype"] in ("float32", "float64"), "its dtype is unknown")
    verify(state["network"])
    _verify_progress(progress := state["progress"], state["network"])
    require(packed["checksum"] == checksum(packed, attributes), "its checksum does not match")
    generator = _generator(progress["random_state"])
    if packed["shares_generator"]:
        generator = attributes["random_state"]
    order = None if progress["order"] is None else np.asarray(progress["order"])
    return cast(State, state | {"progress": progress | {"random_state": generator, "order": order}})


def _verify_progress(progress: Progress, network: Network) -> None:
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
    arrays = list(progress["moments"].items())
    if best := progress.get("best"):
        require(best["weights"].keys() == network["parameters"].keys(), "bad best epoch")
        arrays += best["moments"].items()
        arrays += [(f"best/{name}", weights) for name, weights in best["weights"].items()]
    for name, array in arrays:
        shape = shape_of(network, name.partition("/")[2])
        require(array.shape == shape and array.dtype.kind == "f", f"{name} is not {shape} floats")


def _generator(position: dict[str, Any]) -> np.random.RandomState:
    require(position["bit_generator"] in _BIT_GENERATORS, "its random generator is unknown")
    # NumPy takes these offsets into its buffers on trust.
    offsets = (position["state"].get("pos", 0), 624), (position.get("buffer_pos", 0), 4)
    require(all(0 <= offset <= most for offset, most in offsets), "bad random generator")
    generator = np.random.RandomState(getattr(np.random, position["bit_generator"])(0))
    generator.set_state(position)
    return generator
