"""Store a model in the current format: ``python -m tests.stored.write``.

Run it when the format version rises, and keep the older files. They must always load.
"""

import pickle
from pathlib import Path

import numpy as np

from nbmlp import MLPClassifier
from nbmlp.estimators.state import FORMAT_VERSION


def path_of(version):
    return Path(__file__).with_name(f"format_{version}.pickle")


def main():
    X = np.random.default_rng(0).normal(size=(20, 6))
    y = X[:, :3].argmax(axis=1)
    model = MLPClassifier((7,), dropout=0.2, batch_size=8, random_state=0)
    saved = pickle.dumps(model.partial_fit(X, y, classes=[0, 1, 2]), protocol=5)
    before = model.predict_proba(X)
    after = model.partial_fit(X, y).predict_proba(X)
    record = {"model": saved, "X": X, "y": y, "before": before, "after": after}
    path_of(FORMAT_VERSION).write_bytes(pickle.dumps(record, protocol=5))


if __name__ == "__main__":
    main()
