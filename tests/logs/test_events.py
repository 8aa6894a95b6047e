import gzip

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.util.tensor_util import make_tensor_proto

from tests.logs.support import EVENTS_HEADER, read_all, read_one, record, scalar, write


def tensor_event(tensor, plugin="scalars"):
    metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name=plugin))
    value = Summary.Value(tag="x", tensor=tensor, metadata=metadata)
    return record(Event(wall_time=1.7e9, step=1, summary=Summary(value=[value])))


def losses(steps, start=0.0):
    return b"".join(scalar(step, "loss", step, wall_time=1.7e9 + start + step) for step in steps)


@pytest.mark.parametrize(
    ("tensor", "value"),
    [
        (make_tensor_proto(np.float32(0.5)), 0.5),
        (make_tensor_proto(np.float64(0.1)), 0.1),
        (make_tensor_proto(np.int64(-7)), -7),
        (make_tensor_proto(np.int32(-7)), -7),
        (TensorProto(dtype="DT_FLOAT", tensor_content=np.float32(0.25).tobytes()), 0.25),
        (TensorProto(dtype="DT_HALF", half_val=[int(np.float16(1.5).view(np.uint16))]), 1.5),
        (TensorProto(dtype="DT_BFLOAT16", half_val=[0x3FC0]), 1.5),
    ],
)
def test_tensor_scalars(read, tensor, value):
    assert read(EVENTS_HEADER + tensor_event(tensor)).items == [(1, {"x": value}, 1.7e9)]


def test_other_tensors_are_not_scalars(read):
    vector = tensor_event(make_tensor_proto(np.ones(3, np.float32)))
    assert read(EVENTS_HEADER + vector + losses([1])).rows == [(1, {"loss": 1})]
    mesh = tensor_event(make_tensor_proto(np.float32(1)), plugin="mesh")
    assert read(EVENTS_HEADER + mesh + losses([1])).rows == [(1, {"loss": 1})]


def test_a_file_cut_anywhere_keeps_its_whole_records(read):
    whole, last = EVENTS_HEADER + losses([1, 2]), losses([3])
    for length in range(1, len(last)):
        run = read(whole + last[:length])
        assert (run.steps, run.skipped) == ([1, 2], 1)


def test_damage_anywhere_costs_one_record(read):
    before, damaged, after = EVENTS_HEADER + losses([1]), losses([2]), losses([3, 4])
    for place in range(len(damaged)):
        flipped = bytearray(damaged)
        flipped[place] ^= 0x10
        run = read(before + flipped + after)
        assert (run.steps, run.skipped) == ([1, 3, 4], 1)
        assert f"byte {len(before)}" in run.notes


def test_gzipped(read):
    assert read(gzip.compress(EVENTS_HEADER + losses([1, 2]))).steps == [1, 2]


def test_a_later_file_that_goes_back_is_a_restart(tmp_path):
    write(tmp_path / "a/events.out.tfevents.1.x", EVENTS_HEADER + losses([10, 20, 30]))
    write(tmp_path / "a/events.out.tfevents.2.x", EVENTS_HEADER + losses([25, 35], start=100))
    write(tmp_path / "a/events.out.tfevents.3.x", EVENTS_HEADER + losses([45], start=200))
    write(tmp_path / "a/events.out.tfevents.4.x", b"")
    run = read_one(tmp_path)
    assert (run.name, run.steps) == ("a", [10, 20, 30, "restart", 25, 35, 45])


def test_files_written_side_by_side_are_ranks_of_one_attempt(tmp_path):
    write(tmp_path / "events.out.tfevents.1.x", EVENTS_HEADER + losses(range(1, 9)))
    lagging = losses([1], start=0.1) + losses(range(2, 9), start=3.5)
    write(tmp_path / "events.out.tfevents.1.y", EVENTS_HEADER + lagging)
    assert [run.steps for run in read_all(tmp_path)] == [list(range(1, 9))] * 2


def test_an_explicit_restart_marker_is_believed(read):
    marker = record(Event(step=2, session_log=SessionLog(status=SessionLog.START)))
    assert read(EVENTS_HEADER + marker + losses([1, 2]) + marker + losses([2, 3])).steps == [
        1,
        2,
        "restart",
        2,
        3,
    ]
