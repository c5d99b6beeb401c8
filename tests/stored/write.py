"""Store models in the current format: ``python -m tests.stored.write``.

Run it when the format version rises. It leaves the older files, which must always load.
``parts_1.pickle`` is a regressor with every kind of parameter, as release 0.1.0 saved it.
``elementwise_1.pickle`` is from that release too: see `tests.stored.ramp`.
"""

import datetime
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

from nbmlp import MLPClassifier, TabularMLPClassifier, TabularMLPRegressor
from nbmlp.estimators.packing import FORMAT_VERSION
from nbmlp.tabular import storage


def path_of(version, kind="format"):
    return Path(__file__).with_name(f"{kind}_{version}.pickle")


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


def frame_record():
    """Fit a regressor to a frame, and predict cells that each format reads in its own way."""
    rng, n_rows = np.random.default_rng(0), 120
    hours = rng.integers(20_000, size=n_rows).tolist()
    start = datetime.datetime(2020, 1, 1, tzinfo=datetime.timezone(datetime.timedelta(hours=9)))
    X = {
        "void": [None] * n_rows,
        "digits": [str(n) for n in rng.integers(40, size=n_rows)],
        "flag": [None, *(rng.random(n_rows - 1) < 0.2).tolist()],
        "constant": [7] * n_rows,
        "colour": ["lone", *rng.choice(["red", "Red", "blue"], n_rows - 1).tolist()],
        "price": [f"${hour:,}" for hour in hours],
        "day": [f"2024-01-{1 + hour % 28:02}" for hour in hours],
        "when": [start + datetime.timedelta(hours=hour) for hour in hours],
        "note": [f"{'late' if hour % 2 else 'fine'} parcel {hour}" for hour in hours],
    }
    y = [hour % 24 + 20 * (hour % 2) + int(n) for hour, n in zip(hours, X["digits"], strict=True)]
    model = TabularMLPRegressor(2, member_params={"hidden_layer_sizes": (4,)}, random_state=0)
    saved = pickle.dumps(model.fit(pd.DataFrame(X), y), protocol=5)
    X["colour"][:3], X["digits"][:2] = ["BLUE", " blue", "new"], ["07", "99"]
    return {"model": saved, "X": X, "before": model.predict(pd.DataFrame(X))}


def main():
    for path, make in [
        (path_of(FORMAT_VERSION), plain_record),
        (path_of(storage.FORMAT_VERSION, "tabular"), tabular_record),
        (path_of(storage.FORMAT_VERSION, "frame"), frame_record),
    ]:
        if not path.exists():
            path.write_bytes(pickle.dumps(make(), protocol=5))


if __name__ == "__main__":
    main()
