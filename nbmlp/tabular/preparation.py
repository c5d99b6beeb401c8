"""From the training rows as they were read, to the members' features, weights and groups."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.estimators.scaling import tamed
from nbmlp.tabular import repeats, screening
from nbmlp.tabular.cases import FEWEST_COPIES, Cases
from nbmlp.tabular.fields import CATEGORY, TEXT, Column, Field, take
from nbmlp.tabular.folds import SMALL_GROUPS
from nbmlp.tabular.inference import IDENTIFIER
from nbmlp.tabular.names import MISSING, distinct, loosened
from nbmlp.tabular.preprocessing import Features, Preprocessor
from nbmlp.tabular.supervision import Supervision, is_quantity, strata_of

_IRRELEVANT = "a model did better without it"


class Rows(NamedTuple):
    """Some rows of a table. `y` is a quantity or class numbers, and `groups` are numbers from 0."""

    columns: list[Column]
    y: NDArray[Any]
    weights: NDArray[np.float64]
    groups: NDArray[np.int64] | None = None


class Prepared(NamedTuple):
    """How each column is read and encoded, and the training rows once copies have been merged."""

    fields: list[Field]
    preprocessor: Preprocessor
    features: Features
    y: NDArray[Any]
    weights: NDArray[np.float64]
    groups: NDArray[np.int64]
    are_copies: bool  # whether the groups are near copies, and not the user's


def prepare(given: Rows, settings: dict[str, Any], deadline: float) -> Prepared:
    """Drop what cannot help, merge and group copies, and fit the encoders.

    `settings` has the seed, the device and the threads. Screening gives up at the `deadline`.
    """
    seed = settings["random_state"]
    fields = [c.field._replace(dropped=c.field.dropped or _uselessness(c)) for c in given.columns]
    used = [place for place, field in enumerate(fields) if not field.dropped]
    columns, y, weights, groups = _without_copies(
        given._replace(columns=[given.columns[place] for place in used]), seed
    )
    supervision = Supervision.of(tamed(y) if is_quantity(y) else y, groups, seed)
    preprocessor, features = Preprocessor.fit(columns, supervision)
    if screening.is_worthwhile(len(columns), len(y)):
        smooth = slice(features.shape[1] - preprocessor.n_bins)
        owners = preprocessor.owners(columns)[smooth]
        screen = screening.Screen(features[:, smooth], owners, supervision, weights, settings)
        if (kept := screen.relevant_columns(groups, deadline)) is not None:
            for place in np.delete(used, kept):
                fields[place] = fields[place]._replace(dropped=_IRRELEVANT)
            preprocessor, features = Preprocessor.fit([columns[k] for k in kept], supervision)
    return Prepared(fields, preprocessor, features, y, weights, groups, given.groups is None)


def known_cases(data: Prepared, y: NDArray[Any]) -> Cases | None:
    """Measure the groups of near copies, if there are only a few. `y` is the members'."""
    sizes = np.bincount(data.groups)
    if not data.are_copies or len(sizes) > SMALL_GROUPS or sizes.max() < FEWEST_COPIES:
        return None
    targets = y[:, None] if is_quantity(data.y) else data.y[:, None] == np.unique(data.y)
    smooth = data.features[:, : data.features.shape[1] - data.preprocessor.n_bins]
    return Cases.fit(smooth, targets, data.groups)


def _uselessness(column: Column) -> str:
    """Say why a column can tell nothing, if that is so."""
    field, numbers, names = column
    if names is None:
        is_missing = np.isnan(np.asarray(numbers))
        is_constant = bool((numbers == np.asarray(numbers)[0]).all())
    else:
        is_missing, is_constant = names == MISSING, bool((names == names[0]).all())
    if is_missing.all():
        return "it is empty"
    if is_constant:
        return "it is constant"
    if names is None or is_missing.any() or len(texts := distinct(names)[0]) < len(names):
        return ""
    words = {"".join(filter(str.isalpha, loosened(text))) for text in texts}
    return IDENTIFIER if field.kind == CATEGORY or (field.kind == TEXT and len(words) == 1) else ""


def _without_copies(given: Rows, seed: int) -> tuple[list[Column], Any, Any, NDArray[np.int64]]:
    """Merge the exact copies, and group the near ones unless the user has grouped the rows."""
    own_groups = [] if given.groups is None else [given.groups]
    arrays = [values for column in given.columns for values in column.views()]
    merged = repeats.merge_copies([*arrays, *own_groups], given.y, given.weights)
    kept, weights = merged.rows, merged.weights
    if given.groups is not None:
        groups = repeats.as_codes(given.groups[kept])
    elif merged.recurs:
        groups = np.arange(len(kept))
    else:
        groups = repeats.group_near_copies([values[kept] for values in arrays], given.y[kept], seed)
        weights = repeats.evened(weights, groups, strata_of(given.y[kept]))
        # A few copies are usually the data's own, so new rows will have them too.
        if groups.max() == len(kept) - 1 and merged.were_few(strata_of(given.y)):
            kept, weights = merged.order, given.weights[merged.order]
            groups = np.arange(len(kept))
        stays = weights > 0
        kept, groups, weights = kept[stays], groups[stays], weights[stays]
    return take(given.columns, kept), given.y[kept], weights, groups
