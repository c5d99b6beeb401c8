"""The hardware and software that a run was measured on."""

from benchmarks.peers import PEERS
from nbmlp.benchmark.record import run_record


def describe_run(threads: int) -> dict[str, object]:
    """Return the date, the machine and the thread limit, with the version of every peer."""
    peers = (name for peer in PEERS.values() for name in peer.packages)
    return run_record(threads, ("catboost", "pytabkit", "onnxruntime", *peers))
