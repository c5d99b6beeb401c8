"""Text as a few features: the targets, as a linear model predicts them from hashed n-grams."""

import string
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from nbmlp.graph.curves import soft_clip
from nbmlp.tabular.names import distinct
from nbmlp.tabular.supervision import Supervision, is_significant

Array = NDArray[np.float64]

_N_HASHES, _MOST_KEPT = 2**20, 2**15
_MOST_TARGETS = 32  # the commonest classes
_PROSE = 12  # words in a typical cell, from which whole words serve as well as their pieces
_FEWEST_NEW = 13  # rows; with fewer, nothing can be significant
_MOST_STEPS = 30  # of the ridge regression's solver
_ZEROS = str.maketrans(string.digits, "0" * 10)


@dataclass
class NgramEncoder:
    """Encodes one column of text.

    Attributes
    ----------
    by_words : bool
        Whether the n-grams are words, or else runs of three and four characters.
    hides_digits : bool
        Whether all digits count alike. An identifier's tell only where a row lay in its file.
    hashes : ndarray of shape (n_kept,)
        The n-grams that count.
    rarities : ndarray of shape (n_kept,)
        Their inverse document frequencies.
    weights : ndarray of shape (n_kept + 1, n_targets)
        The linear model, with its intercept last.
    """

    by_words: bool
    hides_digits: bool
    hashes: NDArray[np.int32]
    rarities: NDArray[np.float32]
    weights: NDArray[np.float32]

    @classmethod
    def fit(
        cls, names: NDArray[Any], supervision: Supervision, others: NDArray[np.float32]
    ) -> tuple[Self, NDArray[np.float32]] | None:
        """Also return the rows' features, each from the other folds; or None if those tell nothing.

        What the features `others` explain of the targets would only be noise, and is left out.
        """
        texts, places = distinct(names)
        is_new = np.zeros(len(names), bool)  # only there does spelling tell more than a category
        for learned, fold in supervision.splits():
            is_new[fold] = np.bincount(places, learned)[places[fold]] == 0
        if is_new.sum() < _FEWEST_NEW:
            return None
        n_words = np.median([len(text.split()) for text in texts])
        is_identifier = n_words <= 2 and len(texts) > 0.95 * len(names)
        how = bool(n_words >= _PROSE), bool(is_identifier)
        found = _hashed(texts, *how)
        frequencies = np.bincount(
            found.indices, np.repeat(np.bincount(places), np.diff(found.indptr))
        )
        hashes = np.flatnonzero((frequencies > 1) & (frequencies < len(names)))
        hashes = np.sort(hashes[np.argsort(-frequencies[hashes], kind="stable")[:_MOST_KEPT]])
        if not len(hashes):
            return None
        rarities = 1 + np.log(len(names) / frequencies[hashes])
        encoder = cls(*how, hashes.astype(np.int32), rarities.astype(np.float32), np.empty(0, "f"))
        X, targets = encoder._weighed(found)[places], supervision.targets(_MOST_TARGETS)
        targets, own = _unexplained(targets, others), np.zeros(targets.shape)
        for learned, fold in supervision.splits():
            own[fold] = _predict(X[fold], _ridge(X[learned], targets[learned]))
        if not is_significant(own[is_new], targets[is_new]):
            return None
        scale = np.sqrt(np.mean(own**2))
        encoder.weights = (_ridge(X, targets) / scale).astype(np.float32)
        return encoder, soft_clip(own / scale).astype(np.float32)

    def transform(self, names: NDArray[Any]) -> NDArray[np.float32]:
        texts, places = distinct(names)
        X = self._weighed(_hashed(texts, self.by_words, self.hides_digits))
        return soft_clip(_predict(X, self.weights)).astype(np.float32)[places]

    def _weighed(self, found: Any) -> Any:
        """Keep the n-grams that count, weighed by their rarity, in rows of length 1."""
        kept = self.hashes.searchsorted(found.indices).clip(max=len(self.hashes) - 1)
        counts = self.hashes[kept] == found.indices
        ends = np.append(0, np.cumsum(counts))[found.indptr]
        rows, kept = np.arange(found.shape[0]).repeat(np.diff(ends)), kept[counts]
        values = self.rarities[kept].astype(float)
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        return sparse.csr_array((values, kept, ends), (found.shape[0], len(self.hashes)))


def _hashed(texts: list[str], by_words: bool, hides_digits: bool) -> Any:
    """Mark each text's n-grams, in a sparse matrix."""
    from sklearn.feature_extraction.text import HashingVectorizer

    pieces = {} if by_words else {"analyzer": "char_wb", "ngram_range": (3, 4)}
    hasher = HashingVectorizer(
        n_features=_N_HASHES, binary=True, norm=None, alternate_sign=False, **pieces
    )
    texts = [text.encode(errors="replace").decode() for text in texts]  # no lone surrogates
    return hasher.transform([text.translate(_ZEROS) for text in texts] if hides_digits else texts)


def _unexplained(targets: Array, others: NDArray[np.float32]) -> Array:
    from sklearn.linear_model import Ridge

    if not 0 < others.shape[1] < len(targets) / 10:
        return targets
    X = others.astype(float)
    return targets - Ridge().fit(X, targets).predict(X).reshape(targets.shape)


def _ridge(X: Any, targets: Array) -> Array:
    from sklearn.linear_model import Ridge

    model = Ridge(solver="lsqr", tol=1e-3, max_iter=_MOST_STEPS).fit(X, targets)
    return np.vstack([np.atleast_2d(model.coef_).T, model.intercept_])


def _predict(X: Any, weights: NDArray[Any]) -> Array:
    return X @ weights[:-1] + weights[-1]
