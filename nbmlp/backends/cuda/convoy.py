"""The steps of a crew's small models, in one launch on one GPU.

Each model has a *team* of blocks, a row of the grid, with its own program and its own barrier. A
thread hands in its steps and waits. The last to do so launches for all.
"""

import contextlib
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nbmlp.backends.crew import Crew
from nbmlp.backends.cuda.device import Device
from nbmlp.backends.cuda.memory import Table
from nbmlp.backends.cuda.records import Recipe
from nbmlp.backends.pace import Pace

_GATHERING = 2.0  # seconds; a fit that has failed, or that is on another GPU, never joins


class Team(NamedTuple):
    """What models must have in common to share a launch."""

    recipe: Recipe
    n_blocks: int


@dataclass
class _Order:
    team: Team
    program: int
    n_steps: int  # still to take
    work: int
    error: BaseException | None = None


class Convoy:
    """Gathers the steps of a crew's threads, and holds the data that they share."""

    def __init__(self, device: Device, crew: Crew) -> None:
        self._device, self._crew, self._stream = device, crew, device.open_stream()
        self.n_teams = crew.n_threads
        self._launches = self._stream.allocate(16 * self.n_teams)
        self._changed, self._alone = threading.Condition(), threading.RLock()
        self._members: Counter[int] = Counter()  # the open workspaces of each thread
        self._apart: Counter[int] = Counter()
        self._departure = time.monotonic() + _GATHERING
        self._orders: dict[int, _Order] = {}
        self._paces: dict[Team, Pace] = {}
        self._tables: dict[int, Table] = {}

    def locate(self, table: Any) -> tuple[int, ...] | None:
        """Give the record of the device's copy of a table, if the crew shares that table."""
        if not any(table is shared for shared in self._crew.tables):
            return None
        with self._changed:
            if id(table) not in self._tables:
                self._tables[id(table)] = Table(self._device, self._stream)
            self._tables[id(table)].send(table)
            return self._tables[id(table)].fields

    @contextlib.contextmanager
    def _counted(self, threads: Counter[int]) -> Iterator[None]:
        def add(n: int) -> None:
            with self._changed:
                threads[threading.get_ident()] += n
                self._changed.notify_all()

        add(1)
        try:
            yield
        finally:
            add(-1)

    @contextlib.contextmanager
    def membership(self) -> Iterator[None]:
        """Make launches wait for this thread's steps. The first threads set out together."""
        with self._counted(self._members):
            with self._changed:
                patience = self._departure - time.monotonic()
                self._changed.wait_for(lambda: len(self._members) >= self.n_teams, patience)
            yield

    @contextlib.contextmanager
    def going_alone(self) -> Iterator[None]:
        """Let the others go ahead. Models that fill the GPU, and its memory, take turns."""
        with self._counted(self._apart), self._alone:
            yield

    def _is_complete(self) -> bool:
        return all(t in self._orders or self._apart[t] for t in +self._members)

    def run(self, team: Team, program: int, n_steps: int, work: int) -> None:
        """Take a program's next steps, each of about `work`, as `Pace` counts it."""
        order, thread = _Order(team, program, n_steps, work), threading.get_ident()
        with self._changed:
            self._orders[thread] = order
            self._changed.wait_for(lambda: thread not in self._orders or self._is_complete())
            if thread in self._orders:
                self._launch_all()
        if order.error:
            raise order.error

    def _launch_all(self) -> None:
        by_team: dict[Team, list[_Order]] = defaultdict(list)
        for order in self._orders.values():
            by_team[order.team].append(order)
        try:
            for team, orders in by_team.items():
                self._launch(team, orders)
        except BaseException as error:
            for order in self._orders.values():
                order.error = error
        self._orders.clear()
        self._changed.notify_all()

    def _launch(self, team: Team, orders: list[_Order]) -> None:
        pace = self._paces.setdefault(team, Pace(1, sum(order.work for order in orders)))
        while orders := [order for order in orders if order.n_steps]:
            most, started = pace.choose()[1], time.perf_counter()
            launches = np.array([(o.program, min(o.n_steps, most)) for o in orders], np.int64)
            self._stream.upload(self._launches, launches)
            self._stream.launch(team.recipe, team.n_blocks, [self._launches, 0], len(orders))
            self._stream.wait()
            pace.record(int(launches[:, 1].max()), time.perf_counter() - started)
            for order in orders:
                order.n_steps -= min(order.n_steps, most)

    def close(self) -> None:
        self._stream.close()
