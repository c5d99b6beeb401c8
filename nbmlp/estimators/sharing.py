"""One X for many estimators: checked and converted once, and handed to each as some of its rows."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from sklearn.utils import indexable

from nbmlp.sklearn_private import safe_indexing
from nbmlp.training.selection import Rows, Selection


class EachX(tuple[Any, ...]):
    """What `fit_many` takes in place of X, if each estimator has its own features of the rows."""


class SharedX:
    """The user's X, and the tables that have been made of it. They are also added to `tables`.

    Attributes
    ----------
    stop : Event
        Set to end every fit, as Ctrl-C would in the main thread.
    """

    def __init__(self, given: Any, tables: list[Any], stop: threading.Event) -> None:
        self.given, self._tables, self.stop = given, tables, stop
        self._lock = threading.Lock()
        self._by_key: dict[object, Any] = {}

    def table(self, key: object, make: Callable[[], Any]) -> Any:
        with self._lock:
            if key not in self._by_key:
                self._by_key[key] = make()
                self._tables.append(self._by_key[key])
            return self._by_key[key]


class RowsOf(NamedTuple):
    """What `fit` is given in place of ``X[rows]``, or of X itself if `rows` is None."""

    source: SharedX
    rows: Rows | None

    def select(self, table: Any) -> Any:
        return table if self.rows is None else Selection(table, self.rows)


def take(table: Any, rows: Rows | None) -> Any:
    """Copy some rows, or with None return all, in the form that the user holds them."""
    if isinstance(table, RowsOf):
        own, table = table.rows, table.source.given
        rows = rows if own is None else own if rows is None else own[rows]
    return table if rows is None or table is None else safe_indexing(indexable(table)[0], rows)
