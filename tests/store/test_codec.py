import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwatch.wire import Row, frames_of, rows_of
from stepwatch_server.store.points import codec
from stepwatch_server.store.points.columns import Points

int64 = st.integers(-(2**63), 2**63 - 1)


def points_of(triples):
    steps, bits, millis = (np.array(column, np.int64) for column in zip(*triples, strict=True))
    return Points(steps, bits.view(np.float64), millis)


def raw(points):
    return points.steps.tobytes(), points.values.tobytes(), points.millis.tobytes()


@given(st.lists(st.tuples(int64, int64, int64), min_size=1, max_size=300))
def test_any_bit_pattern_reads_back_from_a_chunk_and_an_outline(triples):
    points = points_of(triples)
    assert raw(codec.decode(codec.PCODEC_COLUMNS, codec.encode(points))) == raw(points)
    assert raw(codec.decode_outlines([codec.encode_outline(points)])) == raw(points)


@given(st.data())
def test_a_flipped_bit_is_noticed(data):
    payload = bytearray(codec.encode(points_of([(step, step**3, 0) for step in range(50)])))
    payload[data.draw(st.integers(0, len(payload) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    with pytest.raises(codec.DamagedData, match="checksum"):
        codec.decode(codec.PCODEC_COLUMNS, bytes(payload))


def test_an_unknown_encoding_is_named():
    with pytest.raises(codec.DamagedData, match="encoding 99"):
        codec.decode(99, b"")


@given(
    st.lists(
        st.builds(
            Row,
            int64,
            st.dictionaries(st.sampled_from("abc"), st.floats(allow_nan=False), min_size=1),
            st.none() | st.floats(0, 2e9),
        )
    )
)
def test_frames_keep_rows_and_their_order(rows):
    assert list(rows_of(frames_of(rows))) == rows
