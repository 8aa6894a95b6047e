import math
import os
import struct
import time
import zlib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwatch import wire
from stepwatch.client import pieces, records, spool
from stepwatch.client.notices import Notices
from stepwatch.client.records import Kind, Record, SpoolHeader
from tests.support.client import cli, points
from tests.support.server import new_id
from tests.support.waiting import wait_for

some_records = st.lists(
    st.builds(Record, st.sampled_from(Kind), *[st.integers(0, 2**64 - 1)] * 3, st.binary(max_size=40)),
    max_size=6,
)
some_rows = st.lists(
    st.tuples(
        st.sampled_from([("a",), ("a", "b"), ("b", "a"), ("損",)]),
        st.integers(-(2**63), 2**63 - 1),
        st.floats(),
    ),
    min_size=1,
    max_size=20,
)


@given(some_records, st.data())
def test_a_cut_anywhere_leaves_the_whole_records_before_it(written, data):
    encoded = b"".join(record.encode() for record in written)
    cut = data.draw(st.integers(0, len(encoded)))
    whole = [record for n, record in enumerate(written) if sum(r.size for r in written[: n + 1]) <= cut]
    assert records.scan(encoded[:cut]) == (whole, 0)


@given(some_records.filter(len), st.data())
def test_a_damaged_byte_costs_only_its_record(written, data):
    encoded = [bytearray(record.encode()) for record in written]
    victim = data.draw(st.integers(0, len(written) - 1))
    encoded[victim][data.draw(st.integers(0, len(encoded[victim]) - 1))] ^= data.draw(st.integers(1, 255))
    found = records.scan(b"".join(encoded))
    assert found.records == written[:victim] + written[victim + 1 :]
    assert found.damaged_bytes == (0 if victim == len(written) - 1 else len(encoded[victim]))


@given(st.lists(some_rows, min_size=1, max_size=4))
def test_pieces_join_into_a_batch_with_the_same_rows_in_the_same_order(ticks):
    packed = [
        [(names, step, 1.5, struct.pack("d", v) * len(names)) for names, step, v in tick] for tick in ticks
    ]
    frames = pieces.frames_of_pieces([piece for tick in packed for piece, _ in pieces.pieces_of(tick)])
    read = [
        (tuple(row.metrics), row.step, row.time, struct.pack(f"{len(row.metrics)}d", *row.metrics.values()))
        for row in wire.rows_of(frames)
    ]
    assert read == [row for tick in packed for row in tick]
    assert len({frame.names for frame in frames}) == len(frames)


def piece(*steps):
    return msgspec.msgpack.encode(wire.frames_of(wire.Row(step, {"x": step}, 1.0) for step in steps))


def steps_of(server, run_id):
    return [step for step, _ in points(server, run_id, "x")]


@pytest.fixture
def writer(live, spool_root):
    """A spool as a trainer on another machine would write it: batches [0] and [1], and [2] still growing."""
    written = spool.Spool(spool_root, SpoolHeader(new_id(), live.url, "w1", "elsewhere"), Notices())
    for step in range(3):
        written.freeze_batch()
        written.add_piece(piece(step))
    written.flush()
    yield written
    written.close_files()


def abandon(writer):
    writer.close_files()
    for path in writer.folder.iterdir():
        os.utime(path, (time.time() - 3600,) * 2)
    return next(writer.folder.glob("*.spool"))


def test_sync_twice_completes_a_run_that_finished_during_an_outage(live, relay, init, spool_root, warnings):
    relay.always("down")
    with init(name="offline") as run:
        for step in range(100):
            run.log({"x": step}, step)
        run.annotate("note")
    assert warnings(f"stepwatch sync {spool_root}")
    assert "cannot reach" in cli("sync", expect=1)

    relay.heal()
    lost_once = iter(["lose reply"])
    relay.fault = lambda method, path, body: next(lost_once, None) if path.endswith("points") else None
    cli("sync", expect=1)
    assert f"{run.id}: 0 new points" in cli("sync")
    assert "Nothing to send" in cli("sync")
    assert steps_of(live, run.id) == list(range(100))
    stored = live.get(f"/runs/{run.id}")
    assert (stored["name"], stored["status"]) == ("offline", "finished")


def test_sync_beside_a_live_writer_doubles_and_deletes_nothing(live, relay, init):
    relay.always("down")
    with init() as run:
        wait_for(lambda: relay.seen)
        for start in range(0, 30, 10):
            for step in range(start, start + 10):
                run.log({"x": step}, step)
                if step % 10 == 4:
                    run.annotate("this freezes the batch; the next five rows stay in a growing one")
            run._recorder.flush(timeout=60)
            assert "may still be running" in cli("sync", "--url", live.url)
            assert steps_of(live, run.id) == list(range(start + 5))
        relay.heal()
    assert steps_of(live, run.id) == list(range(30))


def test_sync_does_not_repeat_what_the_writer_delivered(live, relay, init):
    run = init(name="before")
    run.log({"x": 0}, 0)
    wait_for(lambda: steps_of(live, run.id))
    relay.always("down")
    run.finish(timeout=0)
    live.api.patch(f"/runs/{run.id}", json={"name": "renamed"})
    cli("sync", "--url", live.url)
    stored = live.get(f"/runs/{run.id}")
    assert (stored["name"], stored["status"]) == ("renamed", "finished")


def test_another_machines_spool_is_finished_only_once_it_is_still(live, writer):
    writer.close_files()  # as on a filesystem whose locks are local to each machine
    assert "may still be running" in cli("sync")
    assert steps_of(live, writer.origin.run) == [0, 1]
    abandon(writer)
    cli("sync")
    assert steps_of(live, writer.origin.run) == [0, 1, 2]
    assert not writer.folder.exists()


def test_a_torn_tail_costs_only_its_record(live, writer):
    segment = abandon(writer)
    os.truncate(segment, segment.stat().st_size - 1)
    abandon(writer)
    cli("sync")
    assert steps_of(live, writer.origin.run) == [0, 1]


def test_damage_is_reported_and_what_follows_it_is_sent(live, writer):
    segment = abandon(writer)
    segment.write_bytes(segment.read_bytes().replace(piece(1), bytes(len(piece(1)))))
    abandon(writer)
    assert "damaged" in cli("sync", expect=1)
    assert steps_of(live, writer.origin.run) == [0, 2]


def test_a_spool_of_a_later_version_is_kept_and_others_are_still_sent(live, writer, spool_root):
    abandon(writer)
    later = spool_root / "later.w" / "00000001.spool"
    later.parent.mkdir()
    later.write_bytes(b"stepwatch spool 2\nwho knows")
    assert "not a spool that this version" in cli("sync", expect=1)
    assert later.exists()
    assert steps_of(live, writer.origin.run) == [0, 1, 2]


def test_version_1_stays_readable(live, spool_root):
    """Spelt out byte by byte, so that a change to the format cannot also change this test's input."""

    def record(kind, seq, batch, payload):
        checked = struct.pack("<BQQQI", kind, seq, batch, 0, len(payload)) + payload
        return b"\xf5SW\x1e" + struct.pack("<I", zlib.crc32(checked)) + checked

    run_id = new_id()
    origin = f'{{"run":"{run_id}","url":"","writer":"w","host":"h","rank":0,"launch":"l","launch_time":1.0}}'
    frame = {"names": ["x"], "steps": struct.pack("<q", 7), "values": struct.pack("<d", math.pi)}
    (spool_root / "old").mkdir(parents=True)
    (spool_root / "old" / "00000001.spool").write_bytes(
        b"stepwatch spool 1\n"
        + record(1, 0, 0, origin.encode())
        + record(2, 1, 1, msgspec.msgpack.encode([frame]))
        + record(3, 1, 1, b"")
        + record(5, 2, 1, b'{"id":"e","kind":"annotation","step":7,"text":"hi"}')
        + record(4, 3, 1, b'{"status":"finished"}')
        + record(6, 3, 1, b"")
    )
    cli("sync")
    assert points(live, run_id, "x") == [(7, math.pi)]
    assert live.get(f"/runs/{run_id}")["status"] == "finished"


def test_the_sender_gets_frozen_entries_at_once_and_a_growing_batch_never(writer):
    assert [(entry.seq, entry.batch) for entry in writer.take()] == [(1, 1), (2, 2)]
    writer.add_message(Kind.EVENT, b"{}")
    writer.add_piece(piece(3))
    assert writer.take() == []  # not before they are on disk
    writer.flush()
    assert [(entry.kind, entry.seq) for entry in writer.take()] == [(Kind.LAST_PIECE, 3), (Kind.EVENT, 4)]
    writer.freeze_batch()
    writer.flush()
    assert [(entry.seq, entry.batch) for entry in writer.take()] == [(5, 4)]
