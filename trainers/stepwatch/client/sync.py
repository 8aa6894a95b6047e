"""Sending what writers left in their spools. Safe to repeat, and beside a writer that is still running."""

import io
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from stepwatch.client import notes, records, spool
from stepwatch.client.courier import REFUSED_FOLDER, Courier, Reply
from stepwatch.client.notes import RelayAnswer
from stepwatch.client.notices import Notices
from stepwatch.client.records import Kind, Parcel, Scan, SpoolHeader
from stepwatch.client.transport import ServerError, Transport, Unreachable

_ABANDONED_SECONDS = 6 * spool.STILL_SECONDS  # with room for clocks that differ between machines
_BUSY_RETRIES = 10


@dataclass
class Outcome:
    """What became of one writer's spool."""

    folder: Path
    run: str | None = None
    points: int = 0  # newly stored
    media: int = 0  # samples, histograms and lines, likewise
    is_live: bool = False  # its writer may still be running, so it was left in place
    deletion: str | None = None  # the server's word that the run is gone
    problems: list[str] = field(default_factory=list)


class Backlog:
    """Another process's spool, and how far it has been sent. Raises ServerError, OSError or ValueError."""

    def __init__(self, outcome: Outcome, origin: SpoolHeader, url: str | None, token: str | None) -> None:
        self.outcome = outcome
        self.origin = origin
        self.transport = Transport(url or origin.url, token, timeout=30.0)
        self.transport.clock_lead = 0.0 if origin.host == socket.gethostname() else None
        self.courier = Courier(self.transport, origin, outcome.folder.parent, Notices(), takes_over=True)
        receipt = notes.read(outcome.folder / notes.RECEIPT_NAME, RelayAnswer)
        self.delivered = receipt.delivered if receipt else 0
        self.reply: Reply = {}  # the server's latest
        self._read: dict[Path, int] = {}  # bytes of each segment whose entries are dealt with
        outcome.run = origin.run

    def look(self) -> None:
        """Find out whether the writer is gone. Asked before sending: what it has left by then is final."""
        folder = self.outcome.folder
        may_be_live = _may_be_live(folder, self.origin)
        tail = [record for path in _segments_in(folder)[-1:] for record in self._unread(path).records]
        self.outcome.is_live = may_be_live and not (tail and tail[-1].kind == Kind.END)
        self.delivered = max([self.delivered, *(record.delivered for record in tail)])

    def send(self) -> Iterator[None]:
        """Deliver the entries that are new, pausing after each."""
        outcome = self.outcome
        for path in _segments_in(outcome.folder):
            found = self._unread(path)
            for entry in records.entries_of(found.records):
                # A batch that may still grow waits, since a part of it would pass for the whole.
                if entry.kind == Kind.PIECE and outcome.is_live:
                    self._note_read(path, found, below=entry.seq)
                    return
                if entry.seq > self.delivered:
                    self.reply = _deliver_patiently(self.courier, entry) or self.reply
                    self.delivered = entry.seq
                    yield
            self._note_read(path, found)
            if not outcome.is_live and not self.courier.refusals:
                path.unlink(missing_ok=True)

    def close(self, is_sent: bool) -> None:
        """Complete the outcome, and remove the spool if nothing in it is needed any more."""
        outcome, courier = self.outcome, self.courier
        outcome.points, outcome.media = courier.points_stored, courier.media_stored
        outcome.deletion = courier.deletion
        refused_are_safe = courier.close()
        if courier.refusals:
            outcome.problems.append(f"the server refused {courier.refusals:,} of its requests")
        if is_sent and not outcome.is_live and refused_are_safe:
            spool.remove(outcome.folder, _segments_in(outcome.folder))

    def _unread(self, path: Path) -> Scan:
        return _scan(path, self._read.get(path, 0))

    def _note_read(self, path: Path, found: Scan, below: float = float("inf")) -> None:
        if found.damaged_bytes:
            problem = f"{found.damaged_bytes:,} bytes of {path} were damaged and are lost"
            self.outcome.problems += [] if problem in self.outcome.problems else [problem]
        elif size := sum(record.size for record in found.records if record.seq < below):
            self._read[path] = self._read.get(path, len(records.SIGNATURE)) + size


def sync(root: Path, url: str | None = None, token: str | None = None) -> Iterator[Outcome]:
    """Send each spool under `root`, oldest first: to `url`, or else to the server that it was meant for."""
    failures: dict[str, ServerError] = {}  # a server that is down is asked only once
    for folder in find_spools(root):
        outcome = Outcome(folder)
        try:
            _sync_spool(outcome, url, token, failures)
        except FileNotFoundError:
            outcome.is_live = folder.exists()  # its writer, or another sync, has just delivered it
        except (ServerError, OSError, ValueError) as error:
            outcome.problems.append(str(error))
        yield outcome


def find_spools(root: Path) -> list[Path]:
    written: dict[Path, float] = {}
    for path in [*root.glob(f"*{records.SUFFIX}"), *root.glob(f"*/*{records.SUFFIX}")]:
        if path.stem.isdigit() and path.parent != root / REFUSED_FOLDER:
            written[path.parent] = min(written.get(path.parent, time.time()), _modified(path))
    # Points first: they name the run, and a page may be waiting on them.
    return sorted(written, key=lambda folder: (folder.name.endswith(records.MEDIA_WRITER), written[folder]))


def _sync_spool(
    outcome: Outcome, url: str | None, token: str | None, failures: dict[str, ServerError]
) -> None:
    origin = origin_of(outcome.folder)
    if origin is None:
        return
    backlog = Backlog(outcome, origin, url, token)
    backlog.look()
    server = backlog.transport.url
    if server in failures:
        raise failures[server]
    is_sent = False
    try:
        for _ in backlog.send():
            pass
        is_sent = True
    except ServerError as error:
        failures[server] = error
        raise
    finally:
        backlog.close(is_sent)


def _deliver_patiently(courier: Courier, entry: Parcel) -> Reply | None:
    for _ in range(_BUSY_RETRIES - 1):
        try:
            return courier.deliver(entry)
        except Unreachable as error:
            if error.retry_after is None:
                raise
            time.sleep(error.retry_after)
    return courier.deliver(entry)


def _segments_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob(f"*{records.SUFFIX}") if path.stem.isdigit())


def _scan(path: Path, offset: int = 0) -> Scan:
    with path.open("rb") as file:
        if not records.SIGNATURE.startswith(file.read(len(records.SIGNATURE))):
            raise ValueError(f"{path} is not a spool that this version of Stepwatch can read")
        file.seek(max(offset, len(records.SIGNATURE)))
        return records.scan(file.read())


def origin_of(folder: Path) -> SpoolHeader | None:
    """None for a spool that was killed before its first record was whole, or has only just begun."""
    segments = _segments_in(folder)
    has_records = False
    for path in segments:
        found = _scan(path).records
        if found and found[0].kind == Kind.ORIGIN:
            return msgspec.json.decode(found[0].payload, type=SpoolHeader)
        has_records |= bool(found)
    if has_records:
        raise ValueError(f"{segments[0]} is damaged where it names its run")
    return None


def _may_be_live(folder: Path, origin: SpoolHeader) -> bool:
    lock = folder / spool.LOCK_NAME
    try:
        with io.FileIO(lock, "r+") as file:
            got_lock = spool.try_lock(file)
    except OSError:
        got_lock = None
    if got_lock and origin.host == socket.gethostname():
        return False
    # Another machine's lock may not show here, so only stillness proves that its writer is gone.
    last_sign = max(map(_modified, [lock, *_segments_in(folder)]))
    return got_lock is False or time.time() - last_sign < _ABANDONED_SECONDS


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0.0
