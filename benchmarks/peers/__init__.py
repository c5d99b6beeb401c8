"""The libraries that nbmlp is compared with.

JAX and PyTorch train scikit-learn's default classifier: ReLU, log loss, an L2 penalty and Adam.
Their Adam adds epsilon after the bias correction where scikit-learn's adds it before, so their
losses are close to its loss but not equal.
"""

from importlib.util import find_spec
from typing import NamedTuple

from nbmlp.benchmark.contestants import CONTESTANTS


class Peer(NamedTuple):
    """A contestant's ``"module:function"``, and the optional packages that it imports."""

    contestant: str
    packages: tuple[str, ...] = ()

    def missing_packages(self) -> list[str]:
        """Return the packages that are not installed, without importing the others."""
        return [package for package in self.packages if find_spec(package) is None]


PEERS = {
    "scikit-learn": Peer(CONTESTANTS["scikit-learn"]),
    "jax": Peer("benchmarks.peers.jax_scan:fit", ("jax", "jaxlib", "optax")),
    "pytorch": Peer("benchmarks.peers.pytorch_eager:fit", ("torch",)),
}
