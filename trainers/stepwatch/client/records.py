"""The spool's file format. It is a stored format: every later version must read version 1.

A segment is a signature line, an ORIGIN record, and then records in the order in which they happened.
A batch is spooled in pieces, so that points reach the disk sooner than they are worth a request.
The pieces of a batch share a sequence number, and a batch never spans segments.
"""

import enum
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

SIGNATURE = b"stepwatch spool 1\n"
SUFFIX = ".spool"
MEDIA_WRITER = "-media"  # ends the id of a writer of samples, histograms and console lines

_MARKER = b"\xf5SW\x1e"  # lets a reader find the next record after damage
_FRONT = struct.Struct("<4sI")  # marker, CRC-32 of the fields and the payload
_FIELDS = struct.Struct("<BQQQI")  # kind, seq, batch, delivered, payload length
_HEADER_BYTES = _FRONT.size + _FIELDS.size


class Kind(enum.IntEnum):
    ORIGIN = 1  # JSON of SpoolHeader
    PIECE = 2  # msgpack of a list of wire.Frame; its batch may still grow
    LAST_PIECE = 3  # the same, or empty; its batch is now frozen
    UPDATE = 4  # JSON body for PUT runs/{id}
    EVENT = 5  # JSON body for POST runs/{id}/events
    END = 6  # the writer has finished
    MEDIA = 7  # gzipped msgpack of a media.MediaBatch


MESSAGES = (Kind.UPDATE, Kind.EVENT, Kind.MEDIA)  # each is a request's whole body


class SpoolHeader(msgspec.Struct, frozen=True):
    """Who wrote a spool, and for which run. It never holds the token."""

    run: str
    url: str
    writer: str
    host: str
    rank: int = 0
    launch: str | None = None
    launch_time: float | None = None

    def attempt_fields(self) -> dict[str, object]:
        """What tells the server which attempt a request belongs to. A launch's time is its rank's own."""
        launch = {} if self.launch is None else {"launch": self.launch, "launch_time": self.launch_time}
        return {**launch, "rank": self.rank}


class Record(NamedTuple):
    kind: int
    seq: int  # counts entries
    batch: int  # counts batches only: the server stores their numbers compactly if there are no gaps
    delivered: int  # the server had acknowledged everything up to this seq when the record was written
    payload: bytes

    @property
    def size(self) -> int:
        return _HEADER_BYTES + len(self.payload)

    def encode(self) -> bytes:
        checked = (
            _FIELDS.pack(self.kind, self.seq, self.batch, self.delivered, len(self.payload)) + self.payload
        )
        return _FRONT.pack(_MARKER, zlib.crc32(checked)) + checked


class Parcel(NamedTuple):
    """What one request carries: a message, or the pieces of a batch."""

    kind: int  # PIECE if the batch is not marked as frozen
    seq: int
    batch: int
    payloads: list[bytes]


class Scan(NamedTuple):
    records: list[Record]
    damaged_bytes: int  # between good records; a torn tail is not damage


def segment_start(origin: SpoolHeader) -> bytes:
    return SIGNATURE + Record(Kind.ORIGIN, 0, 0, 0, msgspec.json.encode(origin)).encode()


def scan(data: bytes, offset: int = 0) -> Scan:
    """Every whole record from `offset` on, stepping over any that fails its checksum."""
    records = []
    damaged = 0
    good_until = offset
    while 0 <= offset <= len(data) - _HEADER_BYTES:
        marker, checksum = _FRONT.unpack_from(data, offset)
        kind, seq, batch, delivered, length = _FIELDS.unpack_from(data, offset + _FRONT.size)
        end = offset + _HEADER_BYTES + length
        if (
            marker == _MARKER
            and end <= len(data)
            and zlib.crc32(data[offset + _FRONT.size : end]) == checksum
        ):
            records.append(Record(kind, seq, batch, delivered, data[offset + _HEADER_BYTES : end]))
            damaged += offset - good_until
            offset = good_until = end
        else:
            offset = data.find(_MARKER, offset + 1)
    return Scan(records, damaged)


def entries_of(records: Iterable[Record]) -> Iterator[Parcel]:
    """Group records into what is sent together."""
    growing: Parcel | None = None
    for kind, seq, batch, _, payload in records:
        if growing and seq != growing.seq:
            yield growing._replace(kind=Kind.LAST_PIECE)
            growing = None
        if kind in MESSAGES:
            yield Parcel(kind, seq, batch, [payload])
        elif kind in (Kind.PIECE, Kind.LAST_PIECE):
            if payload:
                growing = growing or Parcel(Kind.PIECE, seq, batch, [])
                growing.payloads.append(payload)
            if growing and kind == Kind.LAST_PIECE:
                yield growing._replace(kind=Kind.LAST_PIECE)
                growing = None
    if growing:
        yield growing
