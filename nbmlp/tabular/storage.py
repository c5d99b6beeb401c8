"""Between a tabular model's preprocessing and the plain arrays and containers that are saved."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from nbmlp.estimators.packing import crc_of, reading_format
from nbmlp.network.verification import require
from nbmlp.tabular.cases import Cases
from nbmlp.tabular.categories import CategoryEncoder
from nbmlp.tabular.fields import Field
from nbmlp.tabular.intervals import Spread
from nbmlp.tabular.migration import from_format_1
from nbmlp.tabular.ngrams import NgramEncoder
from nbmlp.tabular.numbers import NumberEncoder
from nbmlp.tabular.preprocessing import Preprocessor
from nbmlp.tabular.recurring import RecurringEncoder
from nbmlp.tabular.shrinking import Shrinkage

FORMAT_VERSION = 2

_PACKED = "_fields", "_by_label", "preprocessor_", "_shrinkage", "_cases", "_spread"
_CHECKED = (
    *("classes_", "target_offset_", "target_scale_", "n_features_in_", "estimator_weights_"),
    *("feature_importances_", "oob_score_", "oob_prediction_", "oob_decision_function_"),
)


def pack(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Replace a fitted model's fields and preprocessor by their plain form."""
    if "estimators_" not in attributes:
        return dict(attributes)
    preprocessor = attributes["preprocessor_"]
    networks, *spread = attributes["_spread"] or [[]]
    packed = {
        "format": FORMAT_VERSION,
        "by_label": attributes["_by_label"],
        "fields": [list(field) for field in attributes["_fields"]],
        "categories": [[place, _plain(e)] for place, e in preprocessor.categories.items()],
        "ngrams": [[place, _plain(e)] for place, e in preprocessor.ngrams.items()],
        "cycles": [list(pair) for pair in preprocessor.cycles.items()],
        "shrinkage": list(attributes["_shrinkage"]),
        "cases": list(attributes["_cases"] or ()),
        "numbers": _plain(preprocessor.numbers),
        "recurring": [[place, _plain(e)] for place, e in preprocessor.recurring.items()],
        "spread": spread,
    }
    others = {name: value for name, value in attributes.items() if name not in _PACKED}
    others["_spread_networks"] = networks
    return others | {"_table": packed | {"checksum": _checksum(packed, others)}}


def unpack(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `pack`, or raise ValueError if the state is newer than this code, or damaged."""
    if "_by_name" in attributes:
        return from_format_1(attributes)
    if not attributes.keys() & {"_table", "estimators_"}:
        return dict(attributes)
    others = dict(attributes)
    packed = others.pop("_table", None)
    with reading_format(packed, FORMAT_VERSION):
        content = {name: value for name, value in packed.items() if name != "checksum"}
        require(packed["checksum"] == _checksum(content, others), "its checksum does not match")
        preprocessor = Preprocessor(
            {place: CategoryEncoder(**plain) for place, plain in packed["categories"]},
            {place: NgramEncoder(**plain) for place, plain in packed["ngrams"]},
            dict(packed["cycles"]),
            NumberEncoder(**packed["numbers"]),
            {place: RecurringEncoder(**plain) for place, plain in packed["recurring"]},
        )
        fields = [Field(*field) for field in packed["fields"]]
        cases = Cases(*packed["cases"]) if packed["cases"] else None
        networks, shrinkage = others.pop("_spread_networks"), Shrinkage(*packed["shrinkage"])
        spread = Spread(networks, *packed["spread"]) if packed["spread"] else None
        values = fields, packed["by_label"], preprocessor, shrinkage, cases, spread
    return others | dict(zip(_PACKED, values, strict=True))


def _plain(encoder: Any) -> dict[str, Any]:
    return {field.name: getattr(encoder, field.name) for field in dataclasses.fields(encoder)}


def _checksum(packed: Mapping[str, Any], attributes: Mapping[str, Any]) -> int:
    """Summarise all that predictions depend on. Each member checks itself, but not its place."""
    networks = [*attributes["estimators_"], *attributes["_spread_networks"]]
    members = [np.asarray(network.intercepts_[-1]) for network in networks]
    return crc_of([dict(packed), members, *(attributes.get(name) for name in _CHECKED)])
