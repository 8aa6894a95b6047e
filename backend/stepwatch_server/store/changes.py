"""News of committed changes, for this process and, through PostgreSQL, for every replica."""

import json
import logging
import threading
from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

from sqlalchemy import URL, Connection, func, select

log = logging.getLogger(__name__)

_CHANNEL = "stepwatch_changes"
_CHANGES_PER_NOTICE = 50  # with the longest run ids, this stays within NOTIFY's 8,000 bytes

Kind = Literal[
    "points", "metrics", "rewind", "run", "alerts", "timeline", "deleted", "settings", "outbox", "everything",
    "media", "samples", "histograms", "console",
]  # fmt: skip


class Change(NamedTuple):
    kind: Kind
    run_id: str | None = None


Listener = Callable[[Collection[Change]], None]


class ChangeFeed:
    """Tells listeners in this process. They are called on the store's threads and must not block."""

    def __init__(self) -> None:
        self._listeners: list[Listener] = []

    def listen(self, listener: Listener) -> None:
        self._listeners.append(listener)

    def before_commit(self, connection: Connection, changes: Collection[Change]) -> None:
        pass

    def after_commit(self, changes: Collection[Change]) -> None:
        self._tell(changes)

    def close(self) -> None:
        pass

    def _tell(self, changes: Collection[Change]) -> None:
        for listener in self._listeners:
            try:
                listener(changes)
            except Exception:
                log.exception("a change listener failed")


class PostgresChangeFeed(ChangeFeed):
    """Sends changes with NOTIFY, which delivers on commit to every replica, this one included."""

    def __init__(self, url: URL) -> None:
        super().__init__()
        self._url = url
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_listening, name="changes", daemon=True)

    def listen(self, listener: Listener) -> None:
        super().listen(listener)
        if self._thread.ident is None:
            self._thread.start()

    def before_commit(self, connection: Connection, changes: Collection[Change]) -> None:
        listed = list(changes)
        for start in range(0, len(listed), _CHANGES_PER_NOTICE):
            notice = json.dumps(listed[start : start + _CHANGES_PER_NOTICE])
            connection.execute(select(func.pg_notify(_CHANNEL, notice)))

    def after_commit(self, changes: Collection[Change]) -> None:
        pass

    def close(self) -> None:
        self._closing.set()

    def _keep_listening(self) -> None:
        import psycopg

        arguments, options = self._url.get_dialect()().create_connect_args(self._url)
        while not self._closing.is_set():
            listened = False
            try:
                with psycopg.connect(*arguments, **options, autocommit=True) as connection:
                    connection.execute(f"LISTEN {_CHANNEL}")
                    listened = True
                    # Whatever happened while nobody listened is unknown.
                    self._tell([Change("everything")])
                    while not self._closing.is_set():
                        for notice in connection.notifies(timeout=1):
                            self._tell([Change(*change) for change in json.loads(notice.payload)])
            except psycopg.OperationalError:
                # Open pages fetch again, and so find out that what they show is no longer kept fresh.
                if listened:
                    self._tell([Change("everything")])
                self._closing.wait(0.5)
