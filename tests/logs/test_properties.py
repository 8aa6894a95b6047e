"""Whatever is written reads back, however it is cut into pieces; and nothing makes a reader crash or hang."""

import csv
import gzip
import io
import json
import random
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb

from stepwatch.logs import FORMATS, LogError, Restart, read_logs
from stepwatch.logs.formats.events import EventReader
from stepwatch.logs.parsing import Parser
from stepwatch.logs.sink import Facts, Options, Sink
from stepwatch.media import MediaBatch
from stepwatch.wire import frames_of
from stepwatch_server.ingest.media_validation import checked
from tests.logs.support import EVENTS_HEADER, comparable, framed, scalar, write

NAMES = st.lists(st.from_regex(r"m[a-z]{1,4}(/[a-zé损@_]{1,4})?", fullmatch=True), min_size=1, max_size=4)
VALUES = st.floats(width=32)


@st.composite
def histories(draw):
    names = [f"{name}_x" for name in dict.fromkeys(draw(NAMES))]
    steps = sorted(draw(st.sets(st.integers(0, 10**17), min_size=1, max_size=12)))
    return [(step, draw(st.dictionaries(st.sampled_from(names), VALUES, min_size=1))) for step in steps]


def as_table(history, separator=",", mark=".", quoting=csv.QUOTE_MINIMAL):
    names = sorted({name for _, metrics in history for name in metrics})
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerow([*names, "step"])
    for step, metrics in history:
        writer.writerow([*(repr(metrics[n]).replace(".", mark) if n in metrics else "" for n in names), step])
    return text.getvalue()


def as_box(step, metrics):
    cells = [f"| {name} | {value} |" for name, value in {**metrics, "total_timesteps": step}.items()]
    return "\n".join(["-" * 20, *cells, "-" * 20])


def as_html(history):
    names = sorted({name for _, metrics in history for name in metrics})
    rows = [
        ["Step", *names],
        *([step, *(metrics.get(n, "No log") for n in names)] for step, metrics in history),
    ]
    return "<table>" + "".join("<tr>" + "".join(f"<td>{c}</td>" for c in row) + "</tr>" for row in rows)


def each_line(line_of):
    return lambda history: "".join(line_of(step, metrics) + "\n" for step, metrics in history)


TEXT_WRITERS = {
    "jsonl": each_line(lambda step, m: json.dumps({**m, "step": step}, ensure_ascii=False)),
    "export": each_line(lambda step, m: json.dumps({"step": step, "metrics": m})),
    "trainer_state": lambda h: json.dumps({"log_history": [{**m, "step": s} for s, m in h]}, indent=2),
    "csv": as_table,
    "quoted": lambda history: as_table(history, quoting=csv.QUOTE_ALL),
    "tsv": lambda history: as_table(history, "\t"),
    "european": lambda history: as_table(history, ";", ","),
    "long": lambda h: "metric,step,value\n" + "".join(f"{n},{s},{v}\n" for s, m in h for n, v in m.items()),
    "dicts": each_line(lambda step, m: f"\r 5%|# | 1/20\r{ {**m, 'step': step} }"),
    "verl": each_line(lambda step, m: f"(a pid=1) step:{step} - " + " - ".join(f"{n}:{m[n]}" for n in m)),
    "megatron": each_line(lambda step, m: f" iteration {step}/ 9 |" + "".join(f" {n}: {m[n]} |" for n in m)),
    "boxes": each_line(as_box),
    "notebook": lambda history: json.dumps(
        {"nbformat": 4, "cells": [{"outputs": [{"data": {"text/html": as_html(history)}}]}]}, indent=1
    ),
}


def as_events(history):
    return EVENTS_HEADER + b"".join(scalar(s, name, value) for s, m in history for name, value in m.items())


def points(rows):
    """With each value's bits, so that -0.0 is not 0.0."""
    return sorted(
        (step, n, repr(value)) for step, metrics in rows for n, value in comparable(metrics).items()
    )


def parse_in_pieces(data, size, pauses=False):
    sink = Sink("log", Options(), Facts())
    parser = Parser(sink)
    for start in range(0, len(data), size):
        parser.feed(data[start : start + size])
        if pauses and sink.has_rows:
            parser.pause()
    parser.close()
    assert sink.facts.skipped == 0
    return [entry.row[:2] for entry in sink.take()]


@pytest.mark.parametrize("form", TEXT_WRITERS)
@settings(max_examples=30)
@given(
    history=histories(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    size=st.integers(1, 300),
)
def test_text_reads_back_in_any_encoding_and_pieces(form, history, encoding, newline, size):
    data = TEXT_WRITERS[form](history).replace("\n", newline).encode(encoding)
    assert points(parse_in_pieces(data, size)) == points(history)


NOISE = [
    "",
    "Saving checkpoint to out/step-5.pt",
    "| 0 NVIDIA H100 | 41C | 70W / 700W |",
    " 5%|#| 1/20 [00:01<00:09]",
]


@given(
    history=histories(),
    prefix=st.sampled_from(["", "[titan] 2026-03-02 10:00:01,100 - root - INFO - ", "[rank0]: ", "\x1b[31m"]),
    counter=st.sampled_from(
        ["step {}", "Step: {}", "iter={}", "[step {:06d}]", "global_step={:,}", "step:{}/9"]
    ),
    pair=st.sampled_from(["{} {}", "{}: {}", "{}={}", "{} = {}", "{}:   {}", "{}:{}ms"]),
    between=st.sampled_from([" ", ", ", " | ", "\t", "; "]),
    copies=st.integers(1, 3),
    noise=st.sampled_from(NOISE),
    size=st.integers(1, 300),
)
def test_printed_lines_read_back_in_any_style(history, prefix, counter, pair, between, copies, noise, size):
    history = [(step, {"loss": 0.5, **metrics}) for step, metrics in history]
    lines = [
        prefix + between.join([counter.format(step), *(pair.format(*item) for item in metrics.items())])
        for step, metrics in history
    ]
    data = "".join(f"{line}\n" * copies + f"{noise}\n" for line in lines).encode()
    assert points(parse_in_pieces(data, size, pauses=True)) == points(history)


@settings(max_examples=40)
@given(history=histories(), size=st.integers(1, 300))
def test_events_read_back_in_any_pieces(history, size):
    assert points(parse_in_pieces(as_events(history), size, pauses=True)) == points(history)


@pytest.mark.parametrize("form", [form for form in TEXT_WRITERS if form not in ("trainer_state", "notebook")])
def test_pausing_at_any_byte_changes_nothing(form):
    history = [(step, {"loss": 1 / step, "kl": step * 1.5}) for step in range(1, 230)]
    assert points(parse_in_pieces(TEXT_WRITERS[form](history).encode(), 1, pauses=True)) == points(history)


HISTORY = [(step, {"loss": 1 / step, "a/b": step * 1e3, "epoch": step // 3}) for step in range(1, 7)]
SEEDS = [
    *(writer(HISTORY).encode() for writer in TEXT_WRITERS.values()),
    as_events(HISTORY),
    b'#{"t_start": 1700000000.0}\nr,l,t\n1.0,2,0.5\n2.0,3,0.75\n',
    b'"Step","a - x","a - x__MIN"\n"0","1","1"\n"1","2","2"\n',
    b"info,config,training_iteration,timestamp\n\"{'a': {'b': nan}}\",\"{'lr': 1}\",1,1700000000\n",
    b"Epoch [1/2], Step [1/9], Loss: 0.5 | tps: 1,200K\n[rank1]: iter 2: val loss nan, dt 3.5ms\n" * 2,
    b"Epoch 1/2\n9/9 [===] - loss: 0.5\nEpoch 2/2\n9/9 [===] - loss: tensor(0.25)\nLoss at step 3: 1\n",
    b"".join(b"%d | loss 0.5\nTrain: 1 [%d/9] [1, 2] loss 2.5\n" % (step, step) for step in range(6)),
    b'{"nbformat": 4, "cells": [{"outputs": [{"name": "stdout", "text": "it 1 loss 1\\nit 2 loss 2"}]}]}',
    b"".join(b'{"step":%d,"loss":%s}\n' % (step, b"null" if step > 5 else b"1") for step in range(8)),
    b"1,1000,0.5\n2,2000,0.25\n",
    b"step,time,attempt,rank,x\n1,1700000000,1,0,2\n1,1700000001,2,3,4\n",
    b'{"step": 1, "time": 5, "attempt": 1, "rank": 0, "metrics": {"x": 1}}\n',
    b'{"step": 2, "data": {"x": [1]}}\n',
    b"[[1700000000.0, 1, 0.5], [1700000001.0, 2, 0.25]]",
    b"{'actor_rollout_ref': {'a': 1,\n 'b': 2}}\n validation loss at iteration 3 | lm loss value: 1 |\n",
]
SPLICES = [
    *(bytes([byte]) for byte in b"\0\r\n\t ,;|\"'{}[]()-.:/#\x1b\xff"),
    *(
        b"NaN",
        b"-inf",
        b"1e999",
        b"null",
        b"true",
        b"step",
        b"\\ud800",
        b"\xef\xbb\xbf",
        b"\xd9\xa3",
        b"\xc2\xb2",
    ),
    *(b"9" * 19, b"9" * 400, b"9" * 5000, b"[" * 3000, b"{'a':" * 1500, b'{"a":' * 1500, b"-" * 5000),
    *(b" " * 20_000, b"|" * 9000, b"a:" * 9000, b"1," * 2000, b"{'" * 9000, struct.pack("<Q", 2**63)),
]


PAYLOADS = [
    Event(wall_time=1.7e9, step=3, summary=summary).SerializeToString()
    for summary in (
        scalar_pb("loss", 0.5),
        text_pb("hyperparameters", "|param|value|\n|-|-|\n|lr|0.1|"),
        text_pb("said", [["### Sample 1\n**Input:** a", "b"]]),
        histogram_pb("weights", [1.0, 2.0], buckets=2),
        Summary(value=[Summary.Value(tag="h", histo={"max": 2, "bucket_limit": [1, 2], "bucket": [1, 1]})]),
        hparams_pb({"lr": 0.1, "name": "a", "on": True}, start_time_secs=1),
    )
]


def mutated_events(rng):
    """Damaged behind the checksum, where the framing cannot catch it."""
    payloads = [bytearray(rng.choice(PAYLOADS)) for _ in range(4)]
    for payload in payloads:
        payload[rng.randrange(len(payload))] = rng.randrange(256)
    return EVENTS_HEADER + b"".join(framed(bytes(payload)) for payload in payloads)


@pytest.mark.parametrize("cases", [500, pytest.param(50_000, marks=pytest.mark.long)])
def test_fuzzed_events_give_only_samples_and_histograms_that_the_server_takes(cases):
    found = 0
    for seed in range(cases):
        reader = EventReader(sink := Sink("", Options(keeps_media=True), Facts()))
        reader.feed(mutated_events(random.Random(seed)))
        reader.close()
        found += len(checked(MediaBatch([entry.media for entry in sink.take() if entry.media])).items)
    assert found > cases / 4


def mutated(rng):
    if rng.random() < 0.1:
        return mutated_events(rng)
    data = bytearray(rng.choice(SEEDS))
    for _ in range(rng.randint(1, 5)):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 0, 1, 3, 30])
        other = rng.choice(SEEDS)
        borrowed = other[rng.randrange(len(other)) :][:80]
        data[start:end] = rng.choice(
            [rng.choice(SPLICES), rng.choice(SPLICES), rng.randbytes(2), borrowed, b""]
        )
    if rng.random() < 0.05:
        packed = gzip.compress(data, mtime=0)
        return packed[: rng.randrange(len(packed) * 2)]
    return bytes(data)


@pytest.mark.parametrize(
    "cases", [1500, pytest.param(60_000, marks=[pytest.mark.long, pytest.mark.timeout(1800)])]
)
def test_fuzzed_files_give_storable_rows_or_an_error(tmp_path, cases):
    readable = 0
    for seed in range(cases):
        rng = random.Random(seed)
        path = write(tmp_path / "fuzzed.csv", mutated(rng))
        options = {
            "format": rng.choice([None] * 12 + [*FORMATS]),
            "step_key": rng.choice([None] * 9 + ["epoch"]),
        }
        try:
            for log in read_logs([path], **options):
                if isinstance(log, LogError):
                    raise log
                rows = [row for row in log.rows if not isinstance(row, Restart)]
                assert all(type(value) is float for row in rows for value in row.metrics.values())
                readable += bool(frames_of(rows))
        except LogError as error:
            assert error.source == str(path), f"seed {seed}"  # noqa: PT017 (an error is one allowed outcome)
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    assert readable > cases / 3  # or the readers would hardly have been reached
