"""Acknowledging what a client streams and uploads, and storing it once all that belongs with it has come.

The client sends a row, the `define_metric` that gives its step, and the file of a table in it, each on a
timer of its own. So everything goes into the inbox first, and most of it leaves within the same request.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from stepwatch import media
from stepwatch.client.text import digest
from stepwatch.logs.formats.wandb_history import Axes, Table
from stepwatch.wire import Batch, Row, frames_of
from stepwatch_server.errors import Busy, Gone, InvalidInput, TooLarge, Unavailable
from stepwatch_server.ingest.attempts import Sender
from stepwatch_server.ingest.editing import Edit
from stepwatch_server.ingest.service import Ingest
from stepwatch_server.ingest.wandb import clients, ending
from stepwatch_server.ingest.wandb.lines import Chunk, ReadingPlace
from stepwatch_server.periodic import Periodic
from stepwatch_server.store import runs, wandb
from stepwatch_server.store.database import Database
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction
from stepwatch_server.store.wandb import Client, Item, Kind

log = logging.getLogger(__name__)

_AXES_SECONDS = 7.0  # the client holds a `define_metric` back for 5 s
_TABLE_SECONDS = 24 * 3600.0  # a row is sent only once the trainer has gone on to its next step
_IN_ORDER_SECONDS = 90.0  # for this long a table waits for the one before it, from which it may have grown
_ALIVE_SECONDS = 45.0  # an idle client sends a keep-alive every 30 s
_REST_AFTER_FAILURE = 60.0


class _View(NamedTuple):
    """One snapshot of a run's inbox."""

    run: Run
    clients: dict[str, Client]
    items: list[Item]

    def of_kind(self, kind: Kind) -> list[Item]:
        return [item for item in self.items if item.kind == kind]

    def fellows(self, client: Client) -> list[Client]:
        """The clients of its launch, with itself."""
        others = (one for one in self.clients.values() if client.launch and one.launch == client.launch)
        return list(others) or [client]

    def is_ending(self, client: Client) -> bool:
        """Then nothing is worth waiting for: a client sends its exit code last of all."""
        keys = {one.key for one in self.fellows(client)}
        return any(item.client in keys for item in self.of_kind("exit"))


class Inbox(Periodic):
    """Its own thread sees to what has waited long enough."""

    def __init__(self, db: Database, ingest: Ingest) -> None:
        super().__init__("wandb", 0.5, self._sweep)
        self.clients = clients.Clients(db, ingest)
        self._db = db
        self._ingest = ingest
        self._turns: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
        self._turns_lock = threading.Lock()
        self._resting_until: dict[str, float] = {}

    def take_lines(self, run_id: str, key: str, chunk: Chunk, exit_code: int | None) -> bool:
        """Gives whether the trainer is asked to stop. With nothing in it, this is a keep-alive."""
        pieces = [msgspec.msgpack.encode(piece) for piece in chunk.with_secrets_masked().pieces()]
        names = [digest(piece.hex(), 32) for piece in pieces]

        def put(tx: Transaction) -> Client:
            run, client = clients.lock(tx, run_id, key)
            now = time.time()
            for name, piece in zip(names, pieces, strict=True):
                wandb.put(tx, run, key, "lines", name, now + _AXES_SECONDS, piece)
            if exit_code is not None:
                wandb.put(tx, run, key, "exit", str(exit_code), now, b"")
            wandb.change_client(tx, run, client, last_heard=now if exit_code is None else None)
            if chunk.is_preempting and _is_running(tx, run, client):
                runs.change(tx, run, stop_cause="preemption")  # the clock takes its silence for a stop
            return client

        try:
            client = self._db.submit(put, run_id=run_id, size=sum(map(len, pieces))).result()
            if client.mode == "sync":
                requests = []
            else:
                requests = self._ingest.heartbeat(run_id, Sender(client.launch)).result().requests
        except Gone:
            return False
        self.settle(run_id)
        return any(request.action == "stop" for request in requests)

    def take_table(self, run_id: str, key: str, path: str, file: bytes) -> None:
        def put(tx: Transaction) -> None:
            run, _ = clients.lock(tx, run_id, key)
            wandb.put(tx, run, key, "table_file", path, time.time() + _TABLE_SECONDS, file)

        with suppress(Gone):
            self._db.submit(put, run_id=run_id, size=len(file)).result()
            self.settle(run_id)

    def settle(self, run_id: str, waits: bool = True) -> None:
        """Store what is ready. Never raises: all of it has been acknowledged, and will be tried again."""
        with self._turns_lock:
            turn = self._turns.setdefault(run_id, threading.Semaphore())
        try:
            with turn:
                while self._store_next_lines(run_id, waits):
                    pass
                if (view := self._view(run_id)) and view.items:
                    self._store_tables(view)
                    self._store_exits(view)
        except (Busy, Gone, Unavailable) as error:
            log.debug("W&B's inbox of run %s waits: %s", run_id, error)
        except Exception:
            log.exception("W&B's inbox of run %s failed; what is in it is kept", run_id)
            self._resting_until[run_id] = time.time() + _REST_AFTER_FAILURE

    def _sweep(self) -> None:
        now = time.time()
        self._resting_until = {run: until for run, until in self._resting_until.copy().items() if until > now}
        with self._db.read() as reader:
            overdue = wandb.overdue_runs(reader, now)
        for run_id in overdue:
            # One that a request is busy with, such as a long sync, must not keep the others waiting.
            if run_id not in self._resting_until and run_id not in self._turns:
                self.settle(run_id)

    def _view(self, run_id: str) -> _View | None:
        with self._db.read() as reader:
            if (run := runs.find(reader, run_id)) is None:
                return None
            return _View(run, wandb.clients_of(reader, run), wandb.items_of(reader, run))

    def _store_next_lines(self, run_id: str, waits: bool) -> bool:
        """Each client's first lines. False if none were ready."""
        if (view := self._view(run_id)) is None:
            return False
        firsts = {item.client: item for item in reversed(view.of_kind("lines"))}
        stored = [self._store_lines(view, item, waits) for item in firsts.values()]
        return any(stored)

    def _store_lines(self, view: _View, item: Item, waits: bool) -> bool:
        run, client = view.run, view.clients[item.client]
        with self._db.read() as reader:
            if (body := wandb.body_of(reader, item)) is None:
                return False
            progress = clients.progress_of(reader, run, client)
        if client.launch is None:
            return self._find_launch(view, client, waits and time.time() < item.due)
        chunk = msgspec.msgpack.decode(body, type=Chunk)
        defined = {name: axis for one in view.fellows(client) for name, axis in one.axes.items()}
        axes, known_names, is_first = Axes(defined), set(progress.names), progress.step is None
        logged, console = progress.read(chunk, axes)
        may_wait = waits and time.time() < item.due and not view.is_ending(client)
        if may_wait and not all(map(axes.of, progress.names - known_names)):
            return False

        # Each of these does nothing the second time, so a crash among them loses and repeats nothing.
        rewound_to = progress.rewound_to if is_first and progress.history.counts_own_steps else None
        self._add_rows(run, client, logged.rows, None if rewound_to is None else rewound_to + 1)
        self._add_media(run, client, [*logged.histograms, *console])
        if logged.has_more:
            self.clients.note(run.id, clients.NOT_KEPT)
        first_logged = client.first_logged or chunk.first_logged()
        saved = {"progress": msgspec.msgpack.encode(progress), "revision": client.revision + 1}

        def advance(tx: Transaction) -> None:
            wandb.change_client(tx, run, client, first_logged=first_logged, **saved)
            for table in logged.tables:
                due = time.time() + _TABLE_SECONDS
                wandb.put(tx, run, client.key, "table_row", table.path, due, msgspec.msgpack.encode(table))

        self._remove(run, [item], advance)
        return True

    def _find_launch(self, view: _View, client: Client, may_wait: bool) -> bool:
        """A sync goes into the attempt that has its first row already, so that nothing is stored twice."""
        run = view.run
        with self._db.read() as reader:
            bodies = (wandb.body_of(reader, one) for one in view.of_kind("lines") if one.client == client.key)
            chunks = (msgspec.msgpack.decode(body, type=Chunk) for body in bodies if body)
            first_logged = next(filter(None, map(Chunk.first_logged, chunks)), None)
            same = [one for one in view.clients.values() if first_logged and one.first_logged == first_logged]
            sampled = max((clients.progress_of(reader, run, one).machine_lines for one in same), default=0)
        if first_logged is None and not view.is_ending(client) and (may_wait or _is_alive(client)):
            return False
        found = {
            "launch": same[0].launch if same else f"wandb-sync-{first_logged or ''}",
            "rank": same[0].rank if same else 0,
            "first_logged": first_logged,
            "progress": msgspec.msgpack.encode(ReadingPlace(machine_lines=sampled)),
        }

        def save(tx: Transaction) -> None:
            if clients.lock(tx, run.id, client.key)[1].launch is None:
                wandb.change_client(tx, run, client, **found)

        self._db.write(save, run_id=run.id)
        return True

    def _store_tables(self, view: _View) -> None:
        now = time.time()
        files = {(item.client, item.name): item for item in view.of_kind("table_file")}
        behind: set[str] = set()
        for row in view.of_kind("table_row"):
            client, file = view.clients[row.client], files.get((row.client, row.name))
            if (
                file is None
                and not view.is_ending(client)
                and now < row.due - _TABLE_SECONDS + _IN_ORDER_SECONDS
            ):
                behind.add(row.client)
            if file and row.client not in behind:
                self._store_table(view.run, client, row, file)
        if expired := [one for one in (*files.values(), *view.of_kind("table_row")) if one.due <= now]:
            self._remove(view.run, expired)

    def _store_table(self, run: Run, client: Client, row: Item, file: Item) -> None:
        with self._db.read() as reader:
            pointer, cells = wandb.body_of(reader, row), wandb.body_of(reader, file)
        if pointer is not None and cells is not None:
            table = msgspec.msgpack.decode(pointer, type=Table)
            if samples := table.samples(cells):
                self._add_media(run, client, [samples])
            else:
                self.clients.note(run.id, f"The table {table.name!r} is discarded, as it cannot be read")
        self._remove(run, [row, file])

    def _store_exits(self, view: _View) -> None:
        for item in view.of_kind("exit"):
            client = view.clients[item.client]
            own = [one for one in view.items if one.client == client.key]
            if all(one.kind != "lines" for one in own):
                self._store_exit(view, client, int(item.name))
                self._remove(view.run, own)

    def _store_exit(self, view: _View, client: Client, exit_code: int) -> None:
        run = view.run
        with self._db.read() as reader:
            progress = clients.progress_of(reader, run, client)
            was_asked = clients.is_asked_to_stop(reader, run, client)
        # Steps are often counted from 0.
        steps_left = run.total_steps and run.total_steps - 1 - max(progress.step or 0, run.step or 0)
        report = ending.report_of(exit_code, progress, steps_left, was_asked)
        self._add_rows(
            run, client._replace(key=f"{client.key} summary", revision=0), [progress.summary_row()]
        )
        # While the launch's first process lives, another can end it only by a crash, and a sync not at all.
        first = view.fellows(client)[0]
        is_outlived = first.key != client.key and first.mode != "sync" and _is_alive(first)
        if not is_outlived or (report.status == "failed" and client.mode != "sync"):
            sender = Sender(client.launch, _launch_time(client))
            self._ingest.report(run.id, Edit(), sender, report).result()

    def _add_rows(self, run: Run, client: Client, rows: list[Row], resumed_from: int | None = None) -> None:
        if not (frames := frames_of(rows)):
            return
        batch = Batch(
            frames,
            writer=client.key,
            seq=client.revision,
            rank=client.rank,
            launch=client.launch,
            launch_time=_launch_time(client),
            skip_known=client.mode == "sync",
            resumed_from=resumed_from,
        )
        try:
            self._ingest.add_batch(run.id, batch).result()
        except TooLarge:
            self.clients.note(run.id, "Some points are discarded, as the run is over its limit of names")

    def _add_media(self, run: Run, client: Client, items: list[media.Item]) -> None:
        if not items:
            return
        batch = media.MediaBatch(
            items, client.rank, client.launch, _launch_time(client), client.mode == "sync"
        )
        try:
            self._ingest.media.add(run.id, batch).result()
        except (InvalidInput, TooLarge):
            self.clients.note(run.id, "Some tables or histograms are discarded, as they are over a limit")

    def _remove(
        self, run: Run, items: Sequence[Item], then: Callable[[Transaction], None] | None = None
    ) -> None:
        """`then` is part of the same transaction, unless another replica has come first."""

        def remove(tx: Transaction) -> None:
            if runs.try_lock(tx, run.id) and wandb.remove(tx, items) and then:
                then(tx)

        self._db.write(remove, run_id=run.id)


def _launch_time(client: Client) -> float | None:
    """A live launch begins as it is first heard from."""
    return client.first_logged if client.mode == "sync" else None


def _is_alive(client: Client) -> bool:
    return client.last_heard is not None and time.time() - client.last_heard < _ALIVE_SECONDS


def _is_running(tx: Transaction, run: Run, client: Client) -> bool:
    newest = runs.attempts_of(tx, run)[-1:]
    return not run.has_ended and any(attempt.launch == client.launch for attempt in newest)
