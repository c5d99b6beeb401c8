"""From the training rows as they were read, to the members' features, weights and groups."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nbmlp.builtins.losses.statistics import weighted_quantiles
from nbmlp.estimators.scaling import is_robust
from nbmlp.network.parts import Loss
from nbmlp.registry import bind
from nbmlp.tabular import repeats, screening
from nbmlp.tabular.cases import FEWEST_COPIES, Cases
from nbmlp.tabular.fields import CATEGORY, TEXT, Column, Field, take
from nbmlp.tabular.folds import SMALL_GROUPS
from nbmlp.tabular.inference import IDENTIFIER
from nbmlp.tabular.names import MISSING, distinct, loosened
from nbmlp.tabular.preprocessing import Features, Preprocessor
from nbmlp.tabular.supervision import Supervision, as_one, is_quantity, strata_of, without_wild

_IRRELEVANT = "a model did better without it"


class Rows(NamedTuple):
    """Some rows of a table. `y` is quantities or class numbers, and `groups` are numbers from 0."""

    columns: list[Column]
    y: NDArray[Any]
    weights: NDArray[np.float64]
    groups: NDArray[np.int64] | None = None


class Observed(NamedTuple):
    """Some of the user's rows, with the prepared row that stands for each."""

    sources: NDArray[np.int64]
    y: NDArray[Any]
    weights: NDArray[np.float64]
    exposure: NDArray[np.float64] | None

    def take(self, rows: Any) -> "Observed":
        exposure = None if self.exposure is None else self.exposure[rows]
        return Observed(self.sources[rows], self.y[rows], self.weights[rows], exposure)

    def as_rates(self) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """Give y for each unit of exposure, and the weights that make its loss that of a count."""
        if self.exposure is None:
            return self.y, self.weights
        if not self.exposure.all():
            raise ValueError("Some rows have an exposure of 0. Drop them, or give them no weight.")
        return (self.y.T / self.exposure).T, self.weights * self.exposure


class Prepared(NamedTuple):
    """How each column is read and encoded, and the training rows once copies have been merged.

    Attributes
    ----------
    owners : ndarray
        The place among `fields` of each feature's column.
    sources : ndarray
        For each of the given rows, the one here that stands for it.
    are_copies : bool
        Whether the groups are near copies, and not the user's.
    """

    fields: list[Field]
    preprocessor: Preprocessor
    features: Features
    y: NDArray[Any]
    weights: NDArray[np.float64]
    groups: NDArray[np.int64]
    owners: NDArray[np.int64]
    sources: NDArray[np.int64]
    are_copies: bool


def prepare(given: Rows, settings: dict[str, Any], deadline: float) -> Prepared:
    """Drop what cannot help, merge and group copies, and fit the encoders.

    `settings` has the seed, the device and the threads. Screening gives up at the `deadline`.
    """
    seed = settings["random_state"]
    fields = [c.field._replace(dropped=c.field.dropped or _uselessness(c)) for c in given.columns]
    used = [place for place, field in enumerate(fields) if not field.dropped]
    (columns, y, weights, groups), sources = _without_copies(
        given._replace(columns=[given.columns[place] for place in used]), seed
    )
    assert groups is not None
    supervision = Supervision.of(without_wild(y), groups, seed)
    preprocessor, features = Preprocessor.fit(columns, supervision)
    if screening.is_worthwhile(len(columns), len(y)):
        smooth = slice(preprocessor.layout.n_smooth)
        owners = preprocessor.owners(columns)[smooth]
        screen = screening.Screen(features[:, smooth], owners, supervision, weights, settings)
        if (kept := screen.relevant_columns(groups, deadline)) is not None:
            for place in np.delete(used, kept):
                fields[place] = fields[place]._replace(dropped=_IRRELEVANT)
            columns, used = [columns[k] for k in kept], [used[k] for k in kept]
            preprocessor, features = Preprocessor.fit(columns, supervision)
    owners = np.array([*used, -1])[preprocessor.owners(columns)]
    are_copies = given.groups is None
    return Prepared(fields, preprocessor, features, y, weights, groups, owners, sources, are_copies)


def goals_of(data: Prepared, y: NDArray[Any]) -> NDArray[Any]:
    """Give the outputs that a perfect member would have. `y` is the members' targets."""
    if is_quantity(data.y):
        return without_wild(y.reshape(len(y), -1))
    return data.y[:, None] == np.unique(data.y)


def known_cases(data: Prepared, goals: NDArray[Any], weights: Any, loss: Any) -> Cases | None:
    """Measure the groups of near copies, if there are only a few. Validation rows have no part."""
    rows = slice(data.sources.max() + 1)
    groups, layout = data.groups[rows], data.preprocessor.layout
    sizes = np.bincount(groups)
    if not data.are_copies or len(sizes) > SMALL_GROUPS or sizes.max() < FEWEST_COPIES:
        return None
    is_fixed = np.ones(layout.n_smooth, bool)  # the others differ between `fit` and `predict`
    for features in *layout.means, *layout.scores:
        is_fixed[features] = False
    takes_median = is_quantity(data.y) and is_robust(bind(Loss, loss))

    def target(own: NDArray[np.intp]) -> NDArray[Any]:
        shares = weights[own] + 1e-300
        if takes_median:
            return np.ravel(weighted_quantiles(goals[own], shares, 0.5))
        return np.average(goals[own], 0, shares)

    return Cases.fit(data.features[rows, : layout.n_smooth], is_fixed, groups, target)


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


def _without_copies(given: Rows, seed: int) -> tuple[Rows, NDArray[np.int64]]:
    """Merge the exact copies, and group the near ones unless the user has grouped the rows.

    Also give the row that stands for each of the given ones.
    """
    own_groups, y = [] if given.groups is None else [given.groups], as_one(given.y)
    arrays = [values for column in given.columns for values in column.views()]
    merged = repeats.merge_copies([*arrays, *own_groups], y, given.weights)
    kept, weights, sources = merged.rows, merged.weights, merged.sources
    if given.groups is not None:
        groups = repeats.as_codes(given.groups[kept])
    elif merged.recurs:
        groups = np.arange(len(kept))
    else:
        groups = repeats.group_near_copies([values[kept] for values in arrays], y[kept], seed)
        weights = repeats.evened(weights, groups, strata_of(y[kept]))
        # A few copies are usually the data's own, so new rows will have them too.
        if groups.max() == len(kept) - 1 and merged.were_few(strata_of(y)):
            kept, weights = merged.order, given.weights[merged.order]
            groups, sources = np.arange(len(kept)), np.argsort(kept)
        stays = weights > 0
        stand_ins = np.unique(groups[stays], return_index=True)[1][groups]
        sources = np.where(stays, np.cumsum(stays) - 1, stand_ins)[sources]
        kept, groups, weights = kept[stays], groups[stays], weights[stays]
    return Rows(take(given.columns, kept), given.y[kept], weights, groups), sources
