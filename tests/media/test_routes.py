"""Samples, histograms and console lines through the REST API, on both databases."""

import gzip
import json
import math
import random

import msgspec
import pytest

from stepwatch import limits
from tests.support.media import bins, lines, post, rows_at, said, table
from tests.support.server import new_id


def test_samples_come_back_as_they_were_sent_and_the_latest_by_default(each_server):
    run = new_id()
    chat = [{"role": "user", "content": "<b>2+2</b>\0"}, {"role": "assistant", "content": "四 🙂"}]
    rows = [{"messages": chat, "reward": math.nan, "length": 2**62, "done": True, "note": None}]
    assert post(each_server, run, table(5, rows), table(3, said("early"))) == 2

    latest = each_server.get(f"/runs/{run}/samples")
    assert (latest["step"], latest["rows"]) == (5, [rows[0] | {"reward": "NaN"}])
    assert latest["roles"] == {"prompt": None, "output": "messages", "reward": "reward"}
    assert rows_at(each_server, run, name="completions", step=3) == said("early")
    assert rows_at(each_server, run, step=4) == rows_at(each_server, run, name="other") == []
    assert each_server.get(f"/runs/{run}/samples/steps")["steps"] == [3, 5]


def test_a_resend_is_stored_and_measured_once_but_a_model_may_repeat_itself(each_server):
    run, rows = new_id(), said("no no no", "no no no")
    items = [table(1, rows, time=10.0), bins(1, [0, 1], [2]), lines(["a", "a"], first=0)]
    assert [post(each_server, run, *items) for _ in range(2)] == [5, 0]
    assert post(each_server, run, table(1, rows, time=11.0), table(2, rows, time=12.0)) == 4
    assert [len(rows_at(each_server, run, step=step)) for step in (1, 2)] == [4, 2]
    for measure in ("repetition", "similarity"):
        series = each_server.series(run, f"samples/completions/{measure}")
        assert (series["steps"], series["values"]) == ([1, 1, 2], [1, 1, 1])


def test_a_growing_table_is_stored_once(each_server):
    run, whole = new_id(), said(*"abcdefg")
    sent = [table(step, whole[:size]) for step, size in ((10, 1), (20, 3), (20, 4), (30, 7))]
    assert post(each_server, run, *sent[:2]) + sum(post(each_server, run, item) for item in sent[2:]) == 7
    assert [post(each_server, run, item) for item in sent] == [0] * 4
    assert [rows_at(each_server, run, step=step) for step in (10, 20, 30)] == [
        whole[:1],
        whole[1:4],
        whole[4:],
    ]
    assert post(each_server, run, table(40, said(*"zbcdefgh"))) == 8


def test_a_restart_supersedes_later_samples_and_ranks_add_up(each_server):
    run = new_id()
    first, second = {"launch": "a", "launch_time": 100}, {"launch": "b", "launch_time": 200}
    post(each_server, run, table(2, said("new, rank 1")), rank=1, **second)
    post(each_server, run, table(2, said("new, rank 0")), lines(["second"]), **second)
    post(
        each_server, run, *(table(step, said(f"old {step}")) for step in (1, 2, 3)), lines(["first"]), **first
    )

    assert each_server.get(f"/runs/{run}/samples/steps")["steps"] == [1, 2]
    assert rows_at(each_server, run) == said("new, rank 0", "new, rank 1")
    assert rows_at(each_server, run, rank=1) == said("new, rank 1")
    assert rows_at(each_server, run, attempt=1) == said("old 3")
    assert each_server.get(f"/runs/{run}/console")["lines"] == ["first", "second"]
    assert each_server.get(f"/runs/{run}/console", attempt=1)["lines"] == ["first"]


def test_samples_are_searched_sorted_and_paged(server):
    run = new_id()
    rewards = [0.5, math.nan, -1, None, 2]
    rows = [{"completion": f"Straße {n}" if n % 2 == 0 else "x", "reward": r} for n, r in enumerate(rewards)]
    post(server, run, table(1, rows))
    assert [row["reward"] for row in rows_at(server, run, sort="-reward")] == [2, 0.5, -1, "NaN", None]
    found = server.get(f"/runs/{run}/samples", q="STRASSE", sort="reward", offset=1, limit=1)
    assert (found["rows"], found["matching"], found["total"]) == ([rows[0]], 3, 5)


def test_thinning_histograms_keeps_a_spike_and_non_finite_values(each_server):
    run = new_id()
    items = [bins(step, [-1, 0, 1], [step, 1]) for step in range(100)]
    items[37], items[71] = bins(37, [-1, 0, 900], [5, 1]), bins(71, [], [], non_finite=4)
    post(each_server, run, *items)
    post(each_server, run, bins(0, [5, 6], [1]), rank=1)

    reply = each_server.get(f"/runs/{run}/histograms", max_steps=10)
    by_step = {one["step"]: one for one in reply["histograms"]}
    assert reply["count"] == 100
    assert len(by_step) <= 10
    assert (by_step[37]["edges"], by_step[71]["non_finite"], max(by_step)) == ([-1, 0, 900], 4, 99)
    zoomed = each_server.get(f"/runs/{run}/histograms", from_step=3, to_step=4)["histograms"]
    assert [one["counts"] for one in zoomed] == [[3, 1], [4, 1]]


def test_the_console_equals_a_terminal_that_got_the_same_writes(each_server):
    run, rng, screen = new_id(), random.Random(0), []
    for turn in range(25):
        first = rng.randint(max(len(screen) - 12, 0), len(screen))
        texts = [f"{turn}.{n}" for n in range(rng.randint(1, 10))]
        screen[first : first + len(texts)] = texts
        post(each_server, run, lines(texts, first=first))

    read, before = [], {}
    while before is not None:
        page = each_server.get(f"/runs/{run}/console", limit=7, **before)
        read[:0] = page["lines"]
        before = page["earlier"] and {"before": page["earlier"]}
    assert read == screen
    assert each_server.get(f"/runs/{run}/console", q=".3")["lines"] == [t for t in screen if ".3" in t]


def test_console_lines_are_kept_as_shown_and_without_secrets(server):
    run = new_id()
    post(server, run, lines(["\x1b[31mred\x1b[0m\r\n", " 10%\r100%", f"key hf_{'a' * 30}", "x" * 10**5]))
    *short, long = server.get(f"/runs/{run}/console")["lines"]
    assert short == ["red", "100%", "key ***"]
    assert len(long) <= limits.MAX_LINE_LENGTH
    assert "characters cut" in long


def test_an_export_can_be_posted_and_a_deleted_run_leaves_nothing(each_server):
    run, copy = new_id(), new_id()
    post(each_server, run, table(1, said("a", "b")), bins(1, [0, 1], [2], non_finite=1), lines(["hello"]))
    exported = each_server.api.get(f"/runs/{run}/media/export").text
    items = [json.loads(line) for line in exported.splitlines()]
    assert [(item.pop("attempt"), item.pop("rank")) for item in items] == [(1, 0)] * 3

    body = gzip.compress(msgspec.msgpack.encode({"items": items}))
    headers = {"Content-Type": "application/msgpack", "Content-Encoding": "gzip"}
    assert each_server.api.post(f"/runs/{copy}/media", content=body, headers=headers).json() == {"stored": 4}
    assert each_server.api.get(f"/runs/{copy}/media/export").text == exported

    each_server.api.delete(f"/runs/{run}")
    each_server.log(run, [(1, {"loss": 1})])
    assert each_server.get(f"/runs/{run}/media") == {"samples": [], "histograms": [], "console": []}


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (table(1, ["text"]), "items[1].rows[0]"),
        (table(2**63, said("a")), "step"),
        (table(1, said("a"), name=""), "items[1].name"),
        (table(1, said("a"), rowz=[]), "rowz"),
        (table(1, said("\ud800")), "surrogate"),
        (table(1, [{"n": 2**64}]), "64 bits"),
        (table(1, said("x" * limits.MAX_SAMPLE_BYTES)), "over the limit"),
        (table(1, [dict.fromkeys(map(str, range(300)), 1)]), "columns"),
        (table(1, [{"deep": json.loads("[" * 20 + "]" * 20)}]), "nested deeper"),
        (bins(1, [0, 1], [1, 2]), "one more than"),
        (bins(1, [1, 0], [1]), "never fall"),
        (bins(1, [0, math.inf], [1]), "finite"),
        (bins(1, [0, 1], [math.nan]), "counts"),
        (lines(["a"], first=-1), "first"),
        ({"kind": "image"}, "image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_item_is_named_and_nothing_is_stored(server, item, cause):
    run = new_id()
    reply = server.api.post(f"/runs/{run}/media", content=json.dumps({"items": [lines(["fine"]), item]}))
    assert reply.status_code == 422
    assert cause in reply.json()["detail"]
    assert server.api.get(f"/runs/{run}").status_code == 404
