"""Telling W&B's clients apart, and what each says of its run.

Nothing in a client's requests names its launch. But it takes the run's entity from the reply to its first
request, and repeats it in all the others. So each client is given an entity of its own, which is its key.
"""

import re
import secrets
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from stepwatch.client.text import clean_text, digest
from stepwatch.logs.formats.wandb_history import object_in
from stepwatch_server.detect.finding import Severity
from stepwatch_server.errors import Busy, Gone, InvalidInput, TooLarge, Unavailable
from stepwatch_server.ingest import deleting, naming
from stepwatch_server.ingest.attempts import Sender
from stepwatch_server.ingest.service import Ingest
from stepwatch_server.ingest.status import StatusReport
from stepwatch_server.ingest.wandb.description import ClientConfig, Description, edit_of, unspoilt
from stepwatch_server.ingest.wandb.lines import ReadingPlace
from stepwatch_server.store import events, runs, wandb
from stepwatch_server.store.database import Database
from stepwatch_server.store.events import Event
from stepwatch_server.store.runs import Details, Run
from stepwatch_server.store.transaction import Reader, Transaction
from stepwatch_server.store.wandb import Client, Mode

NOT_KEPT = "W&B's artifacts, files, images and other media are discarded: Stepwatch stores none"

_KEY = re.compile(r"stepwatch-([0-9a-f]{12})(?:-(\d{1,5}))?")  # a launch, and a rank after the first
_REWOUND = re.compile(r"rewound-(\d{1,18})")


class Past(NamedTuple):
    """What a client that resumes a run is told of it."""

    name: str | None  # unless Stepwatch made it up
    details: Details
    config: dict[str, Any]
    summary: dict[str, Any]
    own_step: int | None  # W&B's last


def rewound_id(step: int) -> str:
    """The client repeats this as the `id` of its first description."""
    return f"rewound-{step}"


def progress_of(reader: Reader, run: Run, client: Client) -> ReadingPlace:
    return msgspec.msgpack.decode(wandb.progress_of(reader, run, client), type=ReadingPlace)


def lock(tx: Transaction, run_id: str, key: str) -> tuple[Run, Client]:
    """Raises `Gone` if the run was deleted. After a restore from a backup, the key is enough to go on."""
    run = runs.try_lock(tx, run_id)
    if run and (client := wandb.clients_of(tx, run).get(key)):
        return run, client
    if (parts := _KEY.fullmatch(key)) is None:
        raise InvalidInput(f"{key[:80]!r} is not an entity that this server has given to a client")
    launch, rank = f"wandb-{parts[1]}", int(parts[2] or 0)
    deleting.refuse_if_deleted(tx, run_id, launch)
    run = run or runs.lock_or_create(tx, run_id, time.time())
    client = Client(key, "shared" if rank else "live", launch, rank, None, time.time(), {}, 0)
    wandb.add_client(tx, run, client, msgspec.msgpack.encode(ReadingPlace()))
    return run, client


class Clients:
    def __init__(self, db: Database, ingest: Ingest) -> None:
        self._db = db
        self._ingest = ingest

    def describe(self, run_id: str, description: Description, mode: Mode, token_name: str | None) -> str:
        """Takes a client's first description or a later one, and gives its key."""
        settings = ClientConfig(description)
        key, axes = _key_in(description), settings.axes()

        def enter(tx: Transaction) -> Client:
            if key is None:
                run = runs.lock_or_create(tx, run_id, time.time())
                client = _enrol(tx, run, description, "sync" if settings.was_offline else mode)
            else:
                run, client = lock(tx, run_id, key)
            if axes.items() - client.axes.items():
                wandb.change_client(tx, run, client, axes=client.axes | axes)
            return client

        try:
            client = self._db.write(enter, run_id=run_id)
        except Gone:
            assert key is not None
            return key
        is_sync = client.mode == "sync"
        edit = edit_of(description, settings, client.rank)
        edit = replace(edit, source="import" if is_sync else "wandb", token_name=token_name)
        sender = Sender() if is_sync else Sender(client.launch, rank=client.rank)
        told = StatusReport("running") if key is None and not is_sync else None
        with suppress(Gone):
            try:
                self._ingest.report(run_id, edit, sender, told).result()
            except TooLarge:
                self._ingest.report(run_id, replace(edit, config={}), sender, told).result()
                self.note(run_id, "Some settings are left out, as the config is over its limit")
            if told:
                self._ingest.heartbeat(run_id, Sender(client.launch)).result()
        return client.key

    def past_of(self, run_id: str) -> Past | None:
        with self._db.read() as reader:
            if (run := runs.find(reader, run_id)) is None:
                return None
            details, clients = runs.details(reader, run), wandb.clients_of(reader, run).values()
            latest_first = (progress_of(reader, run, client) for client in reversed(clients))
            last = next((one for one in latest_first if one.history.own_step >= 0), None)
        made_up = run.name == naming.describe(run.id, details.config, details.environment)
        summary = unspoilt(object_in(last.summary) or {}) if last else {}
        own_step = last.history.own_step if last else run.step
        return Past(None if made_up else run.name, details, unspoilt(details.config), summary, own_step)

    def is_asked_to_stop(self, run_id: str, key: str) -> bool:
        with self._db.read() as reader:
            run = runs.find(reader, run_id)
            client = wandb.clients_of(reader, run).get(key) if run else None
            return bool(run and client and is_asked_to_stop(reader, run, client))

    def alert(self, run_id: str, key: str, text: str, severity: Severity) -> None:
        text, now = clean_text(text), time.time()
        with suppress(Gone):
            _, client = self._db.write(lambda tx: lock(tx, run_id, key), run_id=run_id)
            if client.mode == "sync":
                self.note(run_id, text)
            else:
                # The client gives it no id, and sends it again if the reply is lost.
                event = Event(digest(f"{key} {now // 60} {text}", 32), None, "alert", None, now, text, None)
                self._ingest.add_event(run_id, event, Sender(client.launch), severity).result()

    def note(self, run_id: str, text: str) -> None:
        """Say it on the run's timeline, once. It is not worth a failed request."""

        def add(tx: Transaction) -> None:
            if run := runs.try_lock(tx, run_id):
                event_id = f"wandb-{digest(text, 16)}"
                events.add(tx, run, Event(event_id, None, "annotation", run.step, time.time(), text, None))

        with suppress(Busy, Unavailable):
            self._db.write(add, run_id=run_id)


def is_asked_to_stop(reader: Reader, run: Run, client: Client) -> bool:
    if client.mode == "sync" or not (requests := events.of_run(reader, run, ["stop_request"])):
        return False
    own = {attempt.pk for attempt in runs.attempts_of(reader, run) if attempt.launch == client.launch}
    return any(request.attempt_pk in own for request in requests)


def _key_in(description: Description) -> str | None:
    """None for a client's first description, though its trainer may name an earlier launch's entity."""
    is_update = not (description.id or description.host or description.job_program)
    key = (description.entity_name if is_update else description.id) or ""
    return key if _KEY.fullmatch(key) else None


def _enrol(tx: Transaction, run: Run, description: Description, mode: Mode) -> Client:
    token = secrets.token_hex(6)
    launch = None if mode == "sync" else f"wandb-{token}"
    client = Client(f"stepwatch-{token}", mode, launch, 0, None, time.time(), {}, 0)
    if mode == "shared" and (fellows := _live_shared_launch(tx, run)):
        rank = max(fellow.rank for fellow in fellows) + 1
        client = client._replace(key=f"{fellows[0].key}-{rank}", launch=fellows[0].launch, rank=rank)
    rewound = _REWOUND.fullmatch(description.id or "")
    progress = ReadingPlace(rewound_to=int(rewound[1]) if rewound else None)
    wandb.add_client(tx, run, client, msgspec.msgpack.encode(progress))
    return client


def _live_shared_launch(tx: Transaction, run: Run) -> list[Client]:
    """The processes that a new one in shared mode joins, if there are any."""
    clients = [client for client in wandb.clients_of(tx, run).values() if client.mode != "sync"]
    if not clients or clients[-1].mode != "shared":
        return []
    launch = clients[-1].launch
    # Its first process may have been enrolled a moment ago, and not have begun the attempt yet.
    has_begun = any(attempt.launch == launch for attempt in runs.attempts_of(tx, run))
    fellows = [client for client in clients if client.launch == launch]
    # slime finishes its first process before training, and starts it again while the others carry on.
    has_paused = run.status == "finished" and not any(fellow.first_logged for fellow in fellows)
    return fellows if run.status == "running" or has_paused or not has_begun else []
