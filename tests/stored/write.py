"""Store models in the current format: ``python -m tests.stored.write``.

Run it when the format version rises. It leaves the older files, which must always load.
"""

import datetime
import pickle
from pathlib import Path

import numpy as np

from nbmlp import MLPClassifier, TabularMLPClassifier
from nbmlp.estimators.state import FORMAT_VERSION

TABULAR_PATH = Path(__file__).with_name("tabular_1.pickle")


def path_of(version):
    return Path(__file__).with_name(f"format_{version}.pickle")


def plain_record():
    X = np.random.default_rng(0).normal(size=(20, 6))
    y = X[:, :3].argmax(axis=1)
    model = MLPClassifier((7,), dropout=0.2, batch_size=8, random_state=0)
    saved = pickle.dumps(model.partial_fit(X, y, classes=[0, 1, 2]), protocol=5)
    before = model.predict_proba(X)
    after = model.partial_fit(X, y).predict_proba(X)
    return {"model": saved, "X": X, "y": y, "before": before, "after": after}


def tabular_record():
    start, sizes = datetime.date(2020, 1, 1), np.random.default_rng(0).normal(size=80).tolist()
    X = [[x, f"shop {i % 35}", start + datetime.timedelta(i)] for i, x in enumerate(sizes)]
    X[0] = [None] * 3
    model = TabularMLPClassifier(2, member_params={"hidden_layer_sizes": (4,)}, random_state=0)
    saved = pickle.dumps(model.fit(X, np.digitize(sizes, [-0.5, 0.5])), protocol=5)
    return {"model": saved, "X": X, "before": model.predict_proba(X)}


def main():
    for path, make in (path_of(FORMAT_VERSION), plain_record), (TABULAR_PATH, tabular_record):
        if not path.exists():
            path.write_bytes(pickle.dumps(make(), protocol=5))


if __name__ == "__main__":
    main()
