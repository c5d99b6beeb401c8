"""Two prompts that a cluster needs during a fit, as plugins that last no longer than that."""

import asyncio
import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

import distributed

_INTERVAL = 0.5  # seconds


class _PromptSpilling(distributed.WorkerPlugin):
    """Has a worker look at its memory after each task.

    It otherwise does so ten times a second, and a shuffle can fill a small worker in between.
    """

    def setup(self, worker: Any) -> None:
        self._worker = worker

    def transition(self, key: Any, start: str, finish: str, **details: Any) -> None:
        if finish == "memory" and (manager := self._worker.memory_manager).memory_limit:
            self._worker.loop.add_callback(manager.memory_monitor, self._worker)


class _Rescheduling(distributed.SchedulerPlugin):
    """Offers tasks that allow other workers to those that have since started or resumed.

    If no worker could run such a task, Dask 2026.11 offers it only to the one that it prefers,
    which may be dead. This can go once `bulk_schedule_unrunnable_after_adding_worker` does more.
    """

    async def start(self, scheduler: Any) -> None:
        self._task = asyncio.create_task(self._watch(scheduler))

    async def _watch(self, scheduler: Any) -> None:
        await asyncio.sleep(_INTERVAL)
        while self in scheduler.plugins.values():
            stuck = [task.key for task in scheduler.unrunnable if task.loose_restrictions]
            scheduler.transitions(dict.fromkeys(stuck, "processing"), "nbmlp-rescheduling")
            await asyncio.sleep(_INTERVAL)

    async def close(self) -> None:
        self._task.cancel()


@contextlib.contextmanager
def upkeep(client: distributed.Client) -> Iterator[None]:
    """Keep both plugins registered."""
    name = f"nbmlp-{uuid.uuid4()}"
    with contextlib.ExitStack() as cleanup:
        client.register_plugin(_Rescheduling(), name)
        cleanup.callback(client.unregister_scheduler_plugin, name)
        cleanup.callback(_broadcast, client.unregister_worker_plugin, name)
        _broadcast(client.register_plugin, _PromptSpilling(), name)
        yield


def _broadcast(function: Any, *arguments: Any) -> None:
    with contextlib.suppress(OSError):  # a worker that dies meanwhile spoils no fit
        function(*arguments)
