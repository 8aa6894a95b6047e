"""Delivering a spool's entries to the server, for the live sender and for `stepwatch sync` alike."""

import uuid
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

import msgspec

from stepwatch import wire
from stepwatch.client.notes import Contact
from stepwatch.client.notices import Notices
from stepwatch.client.pieces import frames_of_pieces, halves_of, piece_of
from stepwatch.client.records import MESSAGES, Kind, Parcel, SpoolHeader
from stepwatch.client.spool import Spool
from stepwatch.client.transport import Refused, Transport, Unreachable

REFUSED_FOLDER = "refused"

_REFUSED_LIMIT_BYTES = 64 << 20
# The routes for data create what they lack, so any other status, such as 404, is a gateway's and may pass.
_FINAL_STATUSES = frozenset({400, 409, 413, 415, 422})

Reply = dict[str, Any]


def new_writer_id() -> str:
    return uuid.uuid4().hex[:16]


class Courier:
    """Sends one writer's entries. One that the server refuses is set aside, so it blocks no others."""

    def __init__(
        self,
        transport: Transport,
        origin: SpoolHeader,
        root: Path,
        notices: Notices,
        *,
        takes_over: bool = False,
    ) -> None:
        self.points_stored = 0
        self.media_stored = 0
        self.refusals = 0
        self.deletion: str | None = None  # the server's word that the run is gone; its data is then dropped
        self._transport = transport
        self._origin = origin
        self._path = f"runs/{origin.run}"
        self._notices = notices
        self._refused_root = root if root.name == REFUSED_FOLDER else root / REFUSED_FOLDER
        self._refused: Spool | None = None
        self._may_be_half_sent = takes_over  # the next new batch, if its last sender had to split it
        self._unsent: tuple[int, list[list[wire.Frame]]] = (0, [])  # an entry's seq, and its parts

    def deliver(self, entry: Parcel) -> Reply | None:
        """Returns the server's news, if any. Raises a ServerError when the entry must be tried again."""
        try:
            return self._request(lambda: self._send(entry))
        except Refused as refusal:
            if refusal.lacks_access:
                raise
            self._set_aside(entry, refusal)
            return None

    def call(self, contact: Contact) -> Reply | None:
        """Get the server's news with nothing to deliver."""
        body = self._origin.attempt_fields()
        route, body = ("heartbeat", body) if contact == "heartbeat" else ("points", {**body, "rows": []})
        try:
            return self._request(lambda: self._transport.request("POST", f"{self._path}/{route}", body))
        except Refused as refusal:
            if refusal.lacks_access:
                raise
            self._notices.once("heartbeat", f"the server refused a heartbeat: {refusal}")
            return {}

    def _request(self, request: Callable[[], Reply | None]) -> Reply | None:
        if self.deletion is None:
            try:
                return request()
            except Refused as refusal:
                if refusal.status == HTTPStatus.GONE:
                    self.deletion = str(refusal)
                elif refusal.lacks_access or refusal.status in _FINAL_STATUSES:
                    raise
                else:
                    raise Unreachable(
                        f"{self._transport.url} answered HTTP {refusal.status}: {refusal}"
                    ) from None
        return {"warnings": [{"code": "deleted", "text": self.deletion}]}

    def _send(self, entry: Parcel) -> Reply | None:
        if entry.kind == Kind.UPDATE:
            self._expect("id", self._transport.send("PUT", self._path, entry.payloads[0], "application/json"))
        elif entry.kind == Kind.EVENT:
            self._transport.send("POST", f"{self._path}/events", entry.payloads[0], "application/json")
        elif entry.kind == Kind.MEDIA:
            reply = self._transport.send(
                "POST", f"{self._path}/media", entry.payloads[0], wire.CONTENT_TYPE, "gzip"
            )
            self._expect("stored", reply)
            self.media_stored += reply["stored"]
        else:
            return self._send_batch(entry)
        return None

    def _send_batch(self, entry: Parcel) -> Reply:
        """In ever smaller parts, while something on the way finds it too large."""
        if self._unsent[0] != entry.seq:
            self._unsent = entry.seq, [frames_of_pieces(entry.payloads)]
        parts = self._unsent[1]
        while True:
            try:
                # Only the last part has the batch's number, so that the number stands for all of it.
                reply = self._send_part(parts[0], entry.batch if len(parts) == 1 else None)
            except Refused as refusal:
                if refusal.status != HTTPStatus.REQUEST_ENTITY_TOO_LARGE or not (
                    halves := halves_of(parts[0])
                ):
                    raise
                parts[:1] = halves
                self._may_be_half_sent = True
                continue
            del parts[0]
            if not parts:
                self._may_be_half_sent &= bool(reply.get("duplicate"))
                return reply

    def _send_part(self, frames: list[wire.Frame], number: int | None) -> Reply:
        origin = self._origin
        writer = None if number is None else origin.writer
        batch = wire.Batch(
            frames, writer, number, origin.rank, origin.launch, origin.launch_time, self._may_be_half_sent
        )
        reply = self._transport.send_batch(origin.run, batch)
        self._expect("stored", reply)
        self.points_stored += reply["stored"]
        return reply

    def _expect(self, field: str, reply: object) -> None:
        """Some other program's 200 must not pass for an acknowledgement."""
        if not isinstance(reply, dict) or field not in reply:
            raise Unreachable(f"{self._transport.url} did not answer like a Stepwatch server")

    def _set_aside(self, entry: Parcel, refusal: Refused) -> None:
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
        if entry.kind in MESSAGES:
            self._refused.add_message(entry.kind, entry.payloads[0])
        else:
            for part in self._unsent[1]:
                self._refused.add_piece(piece_of(part))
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
