import json
import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwatch_server.alerts import wording
from stepwatch_server.alerts.delivery import MAX_DIGEST
from stepwatch_server.alerts.kinds import slack, webhook
from stepwatch_server.detect.finding import Signal
from stepwatch_server.store.outbox import Finish, Notice
from tests.alerts.desk import finding
from tests.support.slack import blocks_are_valid

BASE = "https://lab.example/proxy/5000"


def notice(*findings, **fields):
    defaults = {"id": "n", "event": "firing", "run": "exp-1", "run_name": "exp", "project": "rl"}
    times = {"time": 7200.0, "opened_at": 0.0, "incident": 3, "alert": 7, "onset_step": 95}
    return Notice(findings=list(findings or [finding()]), **{**defaults, **times, **fields})


def texts(node):
    """Every text object in a message."""
    if isinstance(node, dict):
        if isinstance(node.get("text"), str):
            yield node
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from texts(child)


def test_a_page_explains_itself():
    leading = finding(
        causes=("a high rate",),
        advice=("halve it",),
        signals=(Signal("kl", None, 97, "rose"), Signal("grad_norm", None, 95, "non-finite")),
        rank=3,
        action="stop",
    )
    page = notice(leading, finding("entropy", title="Entropy fell"), checkpoint=(80, "/ckpt/80"))
    line = wording.sparkline("loss", [1, 2, 3], [1.0, 2.0, math.nan])
    shown = "\n".join(text["text"] for text in texts(slack.message(page, BASE, line)["blocks"]))
    for expected in (
        "Critical: divergence in exp",
        "divergence at 100",
        "▁█×  loss: 1 → NaN, steps 1 to 3",  # noqa: RUF001
        "on rank 3",
        "Onset: step 95",
        "step 80, /ckpt/80",
        "asks the run to stop",
        "Entropy fell",
        "• grad_norm turned non-finite at step 95\n• kl rose at step 97",
        "Likely causes:\n• a high rate",
        "What to try:\n• halve it",
        f"<{BASE}/runs/exp-1?from=75&amp;to=106&amp;alert=7|",
    ):
        assert expected in shown


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"event": "escalated"}, "Now critical"),
        ({"event": "reminder"}, "Not acknowledged after 2.0 h"),
        ({"event": "resolved", "ending": "recovered"}, "It cleared at step 1,500"),
        ({"event": "resolved", "ending": "restarted"}, "The run was restarted"),
    ],
)
def test_each_event_says_what_happened(fields, expected):
    assert expected in slack.message(notice(finding(resolved_step=1500), **fields), BASE)["text"]


awkward = st.builds(
    lambda parts, times: "".join(parts) * times,
    st.lists(st.sampled_from(["<!channel>", "<@U1>", "@here", "&", ">", "|", "\n", "語", ";"]), max_size=6),
    st.sampled_from([1, 30, 2000]),
)


@given(awkward, st.sampled_from([1, 6, MAX_DIGEST]))
def test_any_text_stays_text_and_within_slacks_limits(text, count):
    odd = finding(
        title=text, message=text, metric=text, causes=(text,), signals=(Signal(text, None, 1, "rose"),)
    )
    page = notice(odd, odd, run_name=text, project=text, checkpoint=(1, text), run="r" * 128)
    line = wording.sparkline(text, [1, 2], [1.0, 2.0])
    message = slack.message(page, BASE, line) if count == 1 else slack.digest([page] * count, BASE)
    assert blocks_are_valid(message["blocks"])
    assert len(message["text"]) <= 4000
    for found in texts(message):
        assert not re.search(r"<(?!https://lab\.example/)|&(?!amp;|lt;|gt;)", found["text"])
        assert found.get("type") != "mrkdwn" or found["verbatim"]
    assert json.dumps(message["blocks"]).count("/runs/") == count


def test_a_sparkline_keeps_one_spike_among_many_points():
    values = [1.0] * 1000
    values[500] = -1e308
    values[-1] = 1e308
    bars = wording.sparkline("q", range(1000), values).bars
    assert (len(bars), bars.count("▁"), bars[-1]) == (24, 1, "█")


@given(st.lists(st.floats(), min_size=2, max_size=100))
def test_a_sparkline_marks_non_finite_values_whatever_surrounds_them(values):
    bars = wording.sparkline("q", range(len(values)), values).bars
    assert ("×" in bars) == (not all(map(math.isfinite, values)))  # noqa: RUF001


def test_a_webhooks_body_is_strict_json_with_names_as_they_are():
    page = notice(finding(evidence={"peak": -math.inf}), run_name="<!channel>")
    body = json.loads(json.dumps(webhook.compose([page], BASE), allow_nan=False))
    [event] = body["events"]
    assert (event["run_name"], event["alerts"][0]["evidence"]) == ("<!channel>", {"peak": "-Infinity"})
    assert "<!channel>" not in body["text"]


@pytest.mark.parametrize("count", [1, MAX_DIGEST])
def test_finishes_fit_one_message_with_their_main_metric(count):
    run = {"run": "exp-1", "run_name": "<" * 200, "project": "rl", "owner": None, "still_firing": None}
    finishes = [Finish(id="f", time=0, step=5000, seconds=9000, main_metric=("r", math.nan), **run)] * count
    blocks = slack.finished(finishes, BASE)["blocks"]
    assert blocks_are_valid(blocks)
    assert str(blocks).count("It ended at step 5,000 after 2.5 h. Last r: NaN.") == count
    assert [one["main_metric"] for one in webhook.finished(finishes, BASE)["runs"]] == [["r", "NaN"]] * count
