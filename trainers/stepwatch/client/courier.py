"""Delivering a spool's entries to the server, for the live sender and for `stepwatch sync` alike."""

import uuid
from pathlib import Path
from typing import Any

import msgspec

from stepwatch import wire
from stepwatch.client.notices import Notices
from stepwatch.client.pieces import frames_of_pieces
from stepwatch.client.records import Entry, Kind, Origin
from stepwatch.client.spool import Spool
from stepwatch.client.transport import Refused, Transport, Unreachable

REFUSED_FOLDER = "refused"

_REFUSED_LIMIT_BYTES = 64 << 20


def new_writer_id() -> str:
    return uuid.uuid4().hex[:16]


class Courier:
    """Sends one writer's entries. One that the server refuses is set aside, so it blocks no others."""

    def __init__(self, transport: Transport, origin: Origin, root: Path, notices: Notices) -> None:
        self.points_stored = 0
        self.refusals = 0
        self._transport = transport
        self._origin = origin
        self._notices = notices
        self._refused_root = root if root.name == REFUSED_FOLDER else root / REFUSED_FOLDER
        self._refused: Spool | None = None

    def deliver(self, entry: Entry) -> dict[str, Any] | None:
        """Returns the reply to a batch. Raises a ServerError when the entry must be tried again."""
        path = f"runs/{self._origin.run}"
        try:
            if entry.kind == Kind.UPDATE:
                self._expect("id", self._transport.send("PUT", path, entry.payloads[0], "application/json"))
            elif entry.kind == Kind.EVENT:
                self._transport.send("POST", f"{path}/events", entry.payloads[0], "application/json")
            else:
                return self._deliver_batch(entry)
        except Refused as refusal:
            if refusal.lacks_access:
                raise
            self._set_aside(entry, refusal)
        return None

    def _deliver_batch(self, entry: Entry) -> dict[str, Any]:
        origin = self._origin
        frames = frames_of_pieces(entry.payloads)
        batch = wire.Batch(frames, origin.writer, entry.batch, origin.rank, origin.launch, origin.launch_time)
        reply = self._transport.send_batch(origin.run, batch)
        self._expect("stored", reply)
        self.points_stored += reply["stored"]
        return reply

    def _expect(self, field: str, reply: object) -> None:
        """Some other program's 200 must not pass for an acknowledgement."""
        if not isinstance(reply, dict) or field not in reply:
            raise Unreachable(f"{self._transport.url} did not answer like a Stepwatch server")

    def _set_aside(self, entry: Entry, refusal: Refused) -> None:
        self.refusals += 1
        if self._refused is None:
            # A new writer: by the time of a retry, the server will have seen later numbers from this one.
            origin = msgspec.structs.replace(self._origin, writer=new_writer_id())
            self._refused = Spool(self._refused_root, origin, self._notices, _REFUSED_LIMIT_BYTES)
        if not self._refused.has_room():
            self._notices.once(
                "refused-limit", f"{self._refused.folder} is full; refused data is now dropped"
            )
            return
        if entry.kind in (Kind.UPDATE, Kind.EVENT):
            self._refused.add_message(entry.kind, entry.payloads[0])
        else:
            for piece in entry.payloads:
                self._refused.add_piece(piece)
            self._refused.freeze_batch()
        self._refused.flush()
        self._notices.occasionally(
            "refused",
            f"the server refused data of run {self._origin.run}: {refusal}. It is set aside; "
            f"to try it again, run: stepwatch sync {self._refused_root}",
        )

    def close(self) -> bool:
        """Returns whether all that was set aside is safe on disk."""
        if self._refused is None:
            return True
        self._refused.close()
        return self._refused.is_on_disk and self._refused.has_room()
