"""Contestants that run each peer's GPU code with the CPU in the GPU's place."""

from unittest.mock import patch


def jax(job, X, y):
    import jax

    from benchmarks.peers import jax_scan

    with patch("jax.devices", return_value=jax.devices("cpu")):
        return jax_scan.fit(job, X, y)


def pytorch(job, X, y):
    from benchmarks.peers import pytorch_eager

    with patch.object(pytorch_eager, "select_gpu", return_value="cpu"):
        return pytorch_eager.fit(job, X, y)


def pytorch_graph(job, X, y):
    from benchmarks.peers import pytorch_graph

    def capture(trainer):
        pytorch_graph._warm_up(trainer)
        return trainer.step

    with patch.multiple(pytorch_graph, select_gpu=lambda job: "cpu", _capture=capture):
        return pytorch_graph.fit(job, X, y)
