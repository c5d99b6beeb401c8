"""Jobs on public data. Speed depends on the share of zeros, and synthetic inputs have none."""

import gzip
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nbmlp.benchmark.files import DataFiles
from nbmlp.benchmark.job import SEED, Shape

_IMAGES = "fashion-mnist"
_DEBIAN_IMAGES = Path("/usr/share/datasets/fashion-mnist")


class RealJob(NamedTuple):
    """A classifier's training on `n_samples` rows of `source`, a name in the data folder."""

    source: str
    n_samples: int
    hidden_layer_sizes: tuple[int, ...]
    batch_size: int
    epochs: int

    def path(self, folder: Path) -> Path:
        """Return where the data should be."""
        return images_folder(folder) if self.source == _IMAGES else folder / self.source

    def read(self, folder: Path) -> tuple[np.ndarray, np.ndarray]:
        """Return the preprocessed features in float64, and the labels."""
        if self.source != _IMAGES:
            return _read_table(self.path(folder), self.n_samples)
        pixels, labels = read_images(self.path(folder), "train")
        return pixels[: self.n_samples] / 255, labels[: self.n_samples]

    def write(self, folder: Path, files: DataFiles) -> Shape:
        """Preprocess the data in `folder`, save them as `files`, and return the job's shape."""
        X, y = self.read(folder)
        np.save(files.X, X)
        np.save(files.y, y)
        layers = (X.shape[1], *self.hidden_layer_sizes, len(np.unique(y)))
        return Shape(layers, self.batch_size, self.n_samples // self.batch_size, self.epochs)


REAL_JOBS = {
    "small": RealJob("letter.csv.gz", 19_200, (64, 64), batch_size=32, epochs=5),
    "default": RealJob("covertype_50k.csv.gz", 30_000, (100,), batch_size=200, epochs=10),
    "one_hot": RealJob("adult.csv.gz", 30_000, (100,), batch_size=200, epochs=10),
    "deep": RealJob("covertype_50k.csv.gz", 10_240, (256, 256, 256), batch_size=256, epochs=6),
    "mnist": RealJob(_IMAGES, 15_000, (100,), batch_size=200, epochs=5),
    "mnist2": RealJob(_IMAGES, 8_000, (256, 128), batch_size=200, epochs=5),
    "wide": RealJob(_IMAGES, 5_120, (1024, 1024), batch_size=512, epochs=2),
}


def images_folder(folder: Path) -> Path:
    """Return Fashion-MNIST's place in the data folder, unless only Debian's package has it."""
    own = folder / _IMAGES
    return _DEBIAN_IMAGES if _DEBIAN_IMAGES.exists() and not own.exists() else own


def read_images(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels and labels of Fashion-MNIST's ``"train"`` or ``"t10k"``, as bytes."""

    def read(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8)


def _read_table(path: Path, n_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample rows. Standardised numbers come first, then categories, one-hot with NaN as one."""
    import pandas as pd
    from sklearn.preprocessing import StandardScaler

    table = pd.read_csv(path).sample(n_samples, random_state=SEED)
    labels = pd.factorize(table.pop("target"), sort=True)[0]
    numeric = table.select_dtypes("number").columns
    table[numeric] = StandardScaler().fit_transform(table[numeric])
    encoded = pd.get_dummies(table, columns=table.columns.drop(numeric), dummy_na=True)
    return np.ascontiguousarray(encoded.to_numpy(np.float64)), labels
