"""The steps of a crew's small models, in shared launches on one GPU.

Each model has a *team* of blocks, a row of the grid, with its own program and its own barrier. Its
thread hands in an order and waits. A few dispatchers each launch the orders that have gathered, so
some models train while the host prepares the next epochs of others.
"""

import contextlib
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nbmlp.backends.crew import Crew
from nbmlp.backends.cuda.interface import Device, Stream
from nbmlp.backends.cuda.memory import Table
from nbmlp.backends.cuda.pool import Pool
from nbmlp.backends.cuda.records import Recipe
from nbmlp.backends.cuda.throttle import Throttle
from nbmlp.backends.interface import Stopped

_GATHERING = 2.0  # seconds; a fit that has failed, or that is on another GPU, never joins
_MOST_DISPATCHERS = 4
_FEWEST_ORDERS = 16  # that leave without waiting for the rest


class Team(NamedTuple):
    """What models must have in common to share a launch."""

    recipe: Recipe
    n_blocks: int


@dataclass
class Order:
    """Some steps of one model.

    Attributes
    ----------
    send, fetch : callable
        Queue the copies that come before the steps, and after them, on a stream.
    """

    team: Team
    program: int
    n_steps: int  # still to take
    throttle: Throttle
    send: Callable[[Stream], None]
    fetch: Callable[[Stream], None]
    stop: threading.Event | None
    thread: int = field(default_factory=threading.get_ident)
    done: Future[None] = field(default_factory=Future)

    @property
    def wants_steps(self) -> bool:
        return self.n_steps > 0 and not (self.stop and self.stop.is_set())


class Convoy:
    """Gathers the steps of a crew's threads, and holds the data that they share."""

    def __init__(self, device: Device, crew: Crew) -> None:
        self._crew, self.n_teams = crew, crew.n_threads
        self._quorum = max(_FEWEST_ORDERS, -(-self.n_teams // _MOST_DISPATCHERS))
        self._changed, self._alone = threading.Condition(), threading.RLock()
        self._members: Counter[int] = Counter()  # the open workspaces of each thread
        self._apart: Counter[int] = Counter()  # the reasons not to wait for each thread
        self._departure = time.monotonic() + _GATHERING
        self._orders: list[Order] = []
        self._tables: dict[int, Table] = {}
        self._sharing, self._is_closed = threading.Lock(), False
        with contextlib.ExitStack() as stack:
            self._pool = stack.enter_context(contextlib.closing(Pool(device)))
            n_dispatchers = -(-self.n_teams // self._quorum)
            streams = [
                stack.enter_context(contextlib.closing(device.open_stream()))
                for _ in range(n_dispatchers)
            ]
            threads = stack.enter_context(ThreadPoolExecutor(n_dispatchers, "nbmlp-convoy"))
            stack.callback(self._dismiss)
            for stream in streams:
                arguments = stream.allocate(16 * self.n_teams)
                threads.submit(self._dispatch, stream, arguments)
            self.close = stack.pop_all().close

    def locate(self, table: Any) -> tuple[int, ...] | None:
        """Give the record of the device's copy of a table, if the crew shares that table."""
        if not any(table is shared for shared in self._crew.tables):
            return None
        with self._sharing:
            if id(table) not in self._tables:
                self._tables[id(table)] = Table(self._pool)
            self._tables[id(table)].send(table)
            self._pool.stream.wait()
            return self._tables[id(table)].fields

    @contextlib.contextmanager
    def _counted(self, threads: Counter[int]) -> Iterator[None]:
        def add(n: int) -> None:
            with self._changed:
                threads[threading.get_ident()] += n
                if self._is_ready():
                    self._changed.notify()

        add(1)
        try:
            yield
        finally:
            add(-1)

    def membership(self) -> contextlib.AbstractContextManager[None]:
        """Make launches wait for this thread's steps."""
        return self._counted(self._members)

    @contextlib.contextmanager
    def going_alone(self) -> Iterator[None]:
        """Let the others go ahead. Models that fill the GPU, and its memory, take turns."""
        with self._counted(self._apart), self._alone:
            yield

    def run(self, order: Order, meanwhile: Callable[[], None] | None) -> None:
        """Have an order's steps taken, do some other work, and wait for them."""
        with self._changed:
            self._orders.append(order)
            self._apart[order.thread] += 1
            if self._is_ready():
                self._changed.notify()
        try:
            if meanwhile:
                meanwhile()
        finally:
            order.done.result()

    def _is_ready(self) -> bool:
        """Tell whether enough orders have gathered, or all that are coming."""
        if not self._orders or len(self._orders) >= self._quorum:
            return bool(self._orders)
        have_joined = len(self._members) >= self.n_teams or time.monotonic() >= self._departure
        return have_joined and all(self._apart[t] for t, n in self._members.items() if n)

    def _dispatch(self, stream: Stream, arguments: int) -> None:
        while orders := self._next_orders():
            by_team: dict[Team, list[Order]] = defaultdict(list)
            for order in orders:
                by_team[order.team].append(order)
            failure = None
            try:
                for alike in by_team.values():
                    self._launch(alike, stream, arguments)
            except BaseException as error:
                failure = error
            with self._changed:
                self._apart.subtract(order.thread for order in orders)
            for order in orders:
                if failure or order.n_steps:
                    order.done.set_exception(failure or Stopped())
                else:
                    order.done.set_result(None)

    def _next_orders(self) -> list[Order]:
        """Wait for orders to launch. There are none once the convoy has closed."""
        with self._changed:
            while True:
                patience = self._departure - time.monotonic()  # first, or it could end unnoticed
                if self._is_closed or self._is_ready():
                    break
                self._changed.wait(patience if patience > 0 else None)
            orders, self._orders = self._orders, []
        return orders

    def _launch(self, orders: list[Order], stream: Stream, arguments: int) -> None:
        team, unfinished = orders[0].team, orders
        try:
            for order in orders:
                order.send(stream)
            while unfinished := [order for order in unfinished if order.wants_steps]:
                table = [(o.program, min(o.n_steps, o.throttle.choose())) for o in unfinished]
                started = time.perf_counter()
                stream.upload(arguments, np.array(table, np.int64))
                stream.launch(team.recipe, team.n_blocks, [arguments, 0], len(unfinished))
                stream.wait()
                seconds = time.perf_counter() - started  # of the slowest team
                for order, (_, n_steps) in zip(unfinished, table, strict=True):
                    order.throttle.record(n_steps, seconds)
                    order.n_steps -= n_steps
            for order in orders:
                order.fetch(stream)
        finally:
            stream.wait()

    def _dismiss(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
