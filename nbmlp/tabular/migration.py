"""Opening a tabular model of format 1, whose preprocessing was pickled as objects.

Those objects come back as instances of today's classes, with the attributes that they had then.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from nbmlp.graph.curves import soft_clip
from nbmlp.tabular import dates
from nbmlp.tabular.categories import NO_FLAG, CategoryEncoder
from nbmlp.tabular.fields import CATEGORY, DATE, EMPTY, PRINTED, Field
from nbmlp.tabular.numbers import Measures, NumberEncoder
from nbmlp.tabular.preprocessing import Preprocessor
from nbmlp.tabular.shrinking import Shrinkage
from nbmlp.tabular.table import plain_label


def from_format_1(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Give today's attributes for a model that reads and encodes its columns as it did."""
    attributes = dict(attributes)
    old, fields = attributes["preprocessor_"], list(map(_field, attributes["_fields"]))
    used = [field for field in fields if not field.dropped]
    named = [place for place, field in enumerate(used) if field.kind == PRINTED]
    preprocessor = Preprocessor(
        categories={place: _categories(old.categories_, n) for n, place in enumerate(named)},
        ngrams={},
        cycles={place: tuple(dates.CYCLES) for place, f in enumerate(used) if f.kind == DATE},
        numbers=_numbers(old.numbers_.columns_, fields),
        recurring={},
    )
    n_members = len(attributes["estimators_"])
    attributes["_by_label"] = attributes.pop("_by_name")
    return attributes | {
        "_fields": fields,
        "preprocessor_": preprocessor,
        "_shrinkage": Shrinkage(),
        "_cases": None,
        "_spread": None,
        "estimator_weights_": np.full(n_members, 1 / n_members),
    }


def _field(old: Field) -> Field:
    kind = PRINTED if old.kind == CATEGORY else old.kind
    return Field(plain_label(old.label), kind, old.zone, dropped="it is empty" * (kind == EMPTY))


def _numbers(columns: list[Any], fields: list[Field]) -> NumberEncoder:
    widths = {PRINTED: 0, DATE: 1 + len(dates.CYCLES)}
    kinds = [field.kind for field in fields for _ in range(widths.get(field.kind, 1))]
    measures, levels = [], []
    for kind, old in zip(kinds, columns, strict=True):
        given = {name: getattr(old, name) for name in Measures._fields}
        if not old.is_graded:
            given["spread"] = np.ptp(old.knots) or 1.0
        measures += [Measures(**given)] * (kind != EMPTY)
        levels += [old.levels] * (kind != EMPTY)
    return NumberEncoder.of(measures, levels)


def _categories(old: Any, column: int) -> CategoryEncoder:
    """Read one column out of scikit-learn's `OneHotEncoder` and `TargetEncoder`s."""
    names = list(old.vocabularies_[column])
    rare = vars(old.flags_)["_infrequent_indices"][column]
    common = np.setdiff1d(np.arange(len(names)), [] if rare is None else rare)
    flags = np.full(len(names) + 1, NO_FLAG if rare is None else len(common))
    flags[common] = np.arange(len(common))
    place = old.large_[:column].sum()
    encoders = old.means_ if old.large_[column] else []
    means = [np.append(encoder.encodings_[place], encoder.target_mean_) for encoder in encoders]
    features = soft_clip(np.reshape(means, (len(means), len(flags))).T).astype(np.float32)
    return CategoryEncoder(names, flags, features, is_loose=False)
