"""Sending what writers left in their spools. Safe to repeat, and beside a writer that is still running."""

import io
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from stepwatch.client import records, spool
from stepwatch.client.courier import REFUSED_FOLDER, Courier
from stepwatch.client.notices import Notices
from stepwatch.client.records import Entry, Kind, Origin, Scan
from stepwatch.client.transport import ServerError, Transport, Unreachable

_ABANDONED_SECONDS = 6 * spool.STILL_SECONDS  # with room for clocks that differ between machines
_BUSY_RETRIES = 10


@dataclass
class Outcome:
    """What became of one writer's spool."""

    folder: Path
    run: str | None = None
    points: int = 0  # newly stored
    is_live: bool = False  # its writer may still be running, so it was left in place
    problems: list[str] = field(default_factory=list)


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
    return sorted(written, key=written.__getitem__)


def _sync_spool(
    outcome: Outcome, url: str | None, token: str | None, failures: dict[str, ServerError]
) -> None:
    folder = outcome.folder
    origin = _origin_of(_segments_in(folder))
    if origin is None:  # killed before its first record was whole, or only just begun
        return
    outcome.run = origin.run
    # Asked before reading: what a writer leaves when it is gone is final.
    outcome.is_live = _may_be_live(folder, origin)
    segments = _segments_in(folder)
    tail = _scan(segments[-1]).records if segments else []
    if tail and tail[-1].kind == Kind.END:
        outcome.is_live = False
    delivered = max((record.delivered for record in tail), default=0)

    transport = Transport(url or origin.url, token, timeout=30.0)
    if transport.url in failures:
        raise failures[transport.url]
    courier = Courier(transport, origin, folder.parent, Notices())
    try:
        for path in segments:
            found = _scan(path)
            if found.damaged_bytes:
                outcome.problems.append(f"{found.damaged_bytes:,} bytes of {path} were damaged and are lost")
            for entry in records.entries_of(found.records):
                if entry.kind == Kind.PIECE and outcome.is_live:
                    return  # this batch may still grow, and a part of it would pass for the whole
                if entry.seq > delivered:
                    _deliver_patiently(courier, entry)
            if not outcome.is_live and not courier.refusals:
                path.unlink(missing_ok=True)
    except ServerError as error:
        failures[transport.url] = error
        raise
    finally:
        outcome.points = courier.points_stored
        refused_are_safe = courier.close()
        if courier.refusals:
            outcome.problems.append(f"the server refused {courier.refusals:,} of its requests")
    if not outcome.is_live and refused_are_safe:
        spool.remove(folder, segments)


def _deliver_patiently(courier: Courier, entry: Entry) -> None:
    for retries_left in reversed(range(_BUSY_RETRIES)):
        try:
            courier.deliver(entry)
        except Unreachable as error:
            if error.retry_after is None or not retries_left:
                raise
            time.sleep(error.retry_after)
        else:
            return


def _segments_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob(f"*{records.SUFFIX}") if path.stem.isdigit())


def _scan(path: Path) -> Scan:
    data = path.read_bytes()
    if not records.SIGNATURE.startswith(data[: len(records.SIGNATURE)]):
        raise ValueError(f"{path} is not a spool that this version of Stepwatch can read")
    return records.scan(data, len(records.SIGNATURE))


def _origin_of(segments: list[Path]) -> Origin | None:
    has_records = False
    for path in segments:
        found = _scan(path).records
        if found and found[0].kind == Kind.ORIGIN:
            return msgspec.json.decode(found[0].payload, type=Origin)
        has_records |= bool(found)
    if has_records:
        raise ValueError(f"{segments[0]} is damaged where it names its run")
    return None


def _may_be_live(folder: Path, origin: Origin) -> bool:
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
