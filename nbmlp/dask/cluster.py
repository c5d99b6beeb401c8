"""Reaching a cluster, and sending work there."""

import contextlib
import pickle
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle
import dask
import distributed
from dask.sizeof import sizeof

from nbmlp.backends.cpu.threads import worker_threads

_FAN_IN = 4
# Even without dashboards, Dask serves HTTP, and by default to the whole network.
_UNSEEN = {
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}
_SMALL = 2**22  # bytes
PLUGIN_ADVICE = (
    "Every worker needs the same nbmlp, and the plugins and modules that the model uses."
)


class Parcel[T]:
    """A value that only a task unpickles.

    Dask's scheduler would otherwise do so too, and its error would not say what it lacks.
    """

    def __init__(self, value: T) -> None:
        self._pickled = cloudpickle.dumps(value)

    def open(self) -> T:
        try:
            return pickle.loads(self._pickled)
        except (AttributeError, ImportError) as error:
            raise ImportError(f"A worker cannot load the model: {error}. {PLUGIN_ADVICE}") from None

    def __sizeof__(self) -> int:
        return len(self._pickled)


class Cluster:
    """A client, and the worker that each replica calls home while it lives."""

    def __init__(self, client: distributed.Client, n_replicas: int | None) -> None:
        self.client, self._workers = client, sorted(client.nthreads())
        self._futures: weakref.WeakSet[Any] = weakref.WeakSet()
        self.n_replicas = int(n_replicas or len(self._workers))
        if not self.n_replicas:
            raise RuntimeError(
                "The cluster has no workers. Call client.wait_for_workers(n) or, if they start on "
                "demand, set n_replicas."
            )

    @property
    def replicas_per_worker(self) -> int:
        return -(-self.n_replicas // (len(self._workers) or self.n_replicas))

    def replace_lost_workers(self) -> None:
        """Give their replicas to those that have the fewest, such as any that have just started."""
        alive = sorted(self.client.nthreads())
        for place, worker in enumerate(self._workers):
            if alive and worker not in alive:
                self._workers[place] = min(alive, key=self._workers.count)

    def submit(self, function: Callable[..., Any], *args: Any, replica: int | None = None) -> Any:
        """Start a task. Its arguments stay with the scheduler, which can so run it again."""
        home = {}
        if replica is not None and self._workers:
            worker = self._workers[replica % self.n_replicas % len(self._workers)]
            home = {"workers": [worker], "allow_other_workers": True}
        return self.keep([self.client.submit(function, *args, pure=False, **home)])[0]

    def keep(self, futures: list[Any]) -> list[Any]:
        """Note some futures, without keeping them alive."""
        self._futures.update(futures)
        return futures

    def release(self) -> None:
        """Free the workers' memory now, though an error's traceback may still hold futures."""
        for future in list(self._futures):
            future.release()

    def share(self, value: Any) -> Any:
        """Put a `Parcel` on the cluster. Unlike scattered data, it outlives any worker."""
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
            return self.submit(_itself, Parcel(value), replica=0)

    def broadcast(self, value: Any) -> Any:
        """Make an argument for a task of each replica. A few small copies save a transfer."""
        if self.n_replicas <= _FAN_IN and sizeof(value) < _SMALL:
            return Parcel(value)
        return self.share(value)

    def reduce[T](self, combine: Callable[..., T], futures: Sequence[Any]) -> T:
        """Combine results in a tree of a fixed shape, whose root is here."""
        stride = 1
        while len(futures) > _FAN_IN:
            futures = [
                self.submit(combine, *futures[i : i + _FAN_IN], replica=i * stride)
                for i in range(0, len(futures), _FAN_IN)
            ]
            stride *= _FAN_IN
        return combine(*self.client.gather(list(futures)))


def _itself[T](value: T) -> T:
    return value


@contextlib.contextmanager
def connect() -> Iterator[distributed.Client]:
    """Lend the current client or, if there is none, that of a cluster on this process's threads."""
    with contextlib.ExitStack() as stack:
        if worker_threads():  # a task that waits for others must give up its thread
            yield stack.enter_context(distributed.worker_client())
            return
        try:
            client = distributed.get_client()
        except ValueError:
            local = distributed.LocalCluster(processes=False, **_UNSEEN)
            client = distributed.Client(stack.enter_context(local), set_as_default=False)
            stack.enter_context(client)
        yield client
