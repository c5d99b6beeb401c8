"""The libraries that nbmlp is compared with.

JAX and PyTorch train scikit-learn's default classifier: ReLU, log loss, an L2 penalty and Adam.
Their Adam adds epsilon after the bias correction where scikit-learn's adds it before, so their
losses are close to its loss but not equal. On a GPU their float32 products are TF32, whatever
nbmlp's precision is.
"""

from importlib.util import find_spec
from typing import NamedTuple

from nbmlp.benchmark.contestants import CONTESTANTS


class Peer(NamedTuple):
    """A library, and one way of training with it.

    Attributes
    ----------
    contestant : str
        Its ``"module:function"``, which raises `DeviceError` if this installation of the library
        cannot use the job's device.
    packages : tuple of str
        The optional packages that it imports.
    devices : tuple of {"cpu", "cuda"}
        Where it can run.
    slow_on_gpu : bool
        Whether to time it only once on a GPU, where its fits take most of a run.
    """

    contestant: str
    packages: tuple[str, ...] = ()
    devices: tuple[str, ...] = ("cpu", "cuda")
    slow_on_gpu: bool = False

    def runs_on(self, device: str) -> bool:
        """Return whether `device`, such as ``cuda:1``, is of a kind that it is written for."""
        return device.partition(":")[0] in self.devices

    def missing_packages(self) -> list[str]:
        """Return the packages that are not installed, without importing the others."""
        return [package for package in self.packages if find_spec(package) is None]


PEERS = {
    "scikit-learn": Peer(CONTESTANTS["scikit-learn"], devices=("cpu",)),
    "jax": Peer("benchmarks.peers.jax_scan:fit", ("jax", "jaxlib", "optax")),
    "pytorch": Peer("benchmarks.peers.pytorch_eager:fit", ("torch",), slow_on_gpu=True),
    "pytorch-graph": Peer("benchmarks.peers.pytorch_graph:fit", ("torch",), devices=("cuda",)),
}
