"""The libraries that nbmlp is compared with.

JAX and PyTorch train scikit-learn's default classifier: log loss, an L2 penalty and Adam, with ReLU
unless the job names another activation. Their own Adam adds epsilon after the bias correction where
scikit-learn's adds it before, so their losses are close to its loss but not equal. On a GPU their
float32 products are TF32, whatever nbmlp's precision is.
"""

import os
import shutil
from importlib.util import find_spec
from typing import NamedTuple

from nbmlp.benchmark.contestants import CONTESTANTS, SCIKIT_LEARN_ACTIVATIONS

# These have the same names in ``jax.nn`` and ``torch.nn.functional``.
ACTIVATIONS = "relu", "tanh", "gelu", "silu", "mish"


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
    activations : tuple of str
        Those that it can train on the CPU.
    needs_compiler : bool
        Whether it runs a C++ compiler.
    """

    contestant: str
    packages: tuple[str, ...] = ()
    devices: tuple[str, ...] = ("cpu", "cuda")
    slow_on_gpu: bool = False
    activations: tuple[str, ...] = ACTIVATIONS
    needs_compiler: bool = False

    def runs_on(self, device: str) -> bool:
        """Return whether `device`, such as ``cuda:1``, is of a kind that it is written for."""
        return device.partition(":")[0] in self.devices

    def missing_packages(self) -> list[str]:
        """Return the packages that are not installed, without importing the others."""
        missing = [package for package in self.packages if find_spec(package) is None]
        compilers = [os.environ["CXX"]] if "CXX" in os.environ else ["g++", "clang++", "cl"]
        if self.needs_compiler and not any(map(shutil.which, compilers)):
            missing.append("a C++ compiler")
        return missing


PEERS = {
    "scikit-learn": Peer(
        CONTESTANTS["scikit-learn"], devices=("cpu",), activations=SCIKIT_LEARN_ACTIVATIONS
    ),
    "jax": Peer("benchmarks.peers.jax_scan:fit", ("jax", "jaxlib", "optax")),
    "pytorch": Peer("benchmarks.peers.pytorch_eager:fit", ("torch",), slow_on_gpu=True),
    "pytorch-compile": Peer(
        "benchmarks.peers.pytorch_compiled:fit", ("torch",), devices=("cpu",), needs_compiler=True
    ),
    "pytorch-graph": Peer("benchmarks.peers.pytorch_graph:fit", ("torch",), devices=("cuda",)),
}
