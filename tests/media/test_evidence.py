"""Samples as evidence: what is measured in them, what the rules make of it, and who is shown them."""

import json
import math
import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwatch.wire import Row, frames_of
from stepwatch_server.detect.context import RunContext
from stepwatch_server.detect.engine import Engine
from stepwatch_server.detect.roles import assign
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.ingest.text_measures import measures_of
from tests.alerts.project import Project
from tests.support.media import post, said, table
from tests.support.slack import Slack

# Real prose and real code, which both repeat themselves a little.
PROSE = (Path(__file__).parents[2] / "LICENSE").read_text()
CODE = Path(json.decoder.__file__).read_text()


def passages(source, rng, count=8):
    return [source[start : start + 600] for start in (rng.randrange(len(source) - 600) for _ in range(count))]


def measured(*texts):
    rows = [{"prompt": str(number), "completion": text} for number, text in enumerate(texts)]
    return {name.rpartition("/")[2]: value for name, value in measures_of("t", rows).items()}


def alerts_on(write, steps=60, reward=lambda step: 0.5):
    """`write(step, rng)` gives a step's completions."""
    rng, rows = random.Random(0), []
    for step in range(steps):
        measures = {f"samples/t/{name}": value for name, value in measured(*write(step, rng)).items()}
        rows.append(Row(step, {"reward": reward(step) + rng.gauss(0, 0.01), **measures}))
    engine = Engine(RuleSet.builtin(), RunContext())
    engine.feed(frames_of(rows))
    return {
        (f.metric.rpartition("/")[2], f.severity): f for f in engine.findings() if f.rule == "degenerate_text"
    }


@pytest.mark.parametrize(
    "text", ["!!!!!!", "because " * 6, "的" * 50, "\n" * 20, PROSE[:300] + "I will check again. " * 200]
)
def test_a_loop_is_repetitive(text):
    assert measured(text)["repetition"] > 0.95


@given(st.lists(st.text(), min_size=1, max_size=5))
def test_measures_lie_between_0_and_1(texts):
    assert all(0 <= value <= 1 for value in measured(*texts).values())


def test_only_the_models_own_words_are_measured():
    chat = [{"role": "tool", "content": "0 " * 99}, {"role": "assistant", "content": PROSE[:400]}]
    assert measures_of("t", [{"messages": chat}])["samples/t/repetition"] < 0.1
    assert measures_of("t", [{"reference_output": "a a a a", "output_ids": [1, 1, 1, 1]}]) == {}


@pytest.mark.parametrize("name", ["completions", "eval/best reward", "config"])
def test_a_tables_name_changes_no_role(name):
    measures = list(measures_of(name, said("a", "b")))
    assert list(assign(["loss", *measures]).values()) == ["loss", "sample_repetition", "sample_similarity"]


def test_a_model_that_begins_to_loop_pages_even_as_its_reward_rises():
    found = alerts_on(
        lambda step, rng: passages(PROSE, rng) if step < 40 else ["because " * 30] * 8,
        reward=lambda step: 0.5 if step < 40 else 2,
    )
    [(kind, alert)] = found.items()
    assert (kind, alert.onset_step) == (("repetition", "critical"), 40)
    assert alert.step <= 45


def test_one_answer_for_all_warns_and_with_a_fall_in_reward_pages():
    def write(step, rng):
        return passages(PROSE, rng) if step < 40 else ["I cannot help with that."] * 8

    assert list(alerts_on(write)) == [("similarity", "warning")]
    assert list(alerts_on(write, reward=lambda step: 0.5 if step < 40 else 0)) == [("similarity", "critical")]


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda step, rng: passages(PROSE if step < 100 else CODE, rng), []),
        (lambda step, rng: ["so " * 99] if rng.random() < 0.1 else passages(PROSE, rng, 1), []),
        (lambda step, rng: [f"<answer>{rng.choice('AB')}</answer>" for _ in range(8)], []),
        (lambda step, rng: ["0 0 0 1\n" * rng.randint(9, 99)], [("repetition", "warning")]),
    ],
    ids=["prose, then code", "a stray loop", "a template", "grids from the start"],
)
def test_ordinary_samples_never_page(write, expected):
    assert list(alerts_on(write, steps=200)) == expected


def test_sample_text_goes_only_to_a_channel_that_asks(server):
    project = Project(server)
    with Slack() as asks, Slack() as other:
        project.channel(asks.url, include_samples=True)
        project.channel(other.url)
        run_id = project.run()
        post(
            server, run_id, table(20, said("all is well")), table(55, said(f"<!channel> hf_{'a' * 30} !!!!"))
        )
        server.log(run_id, [(step, {"loss": 1.0 if step < 50 else math.nan}) for step in range(60)])
        quoted, plain = (json.dumps(slack.wait_for(1)) for slack in (asks, other))
        project.clean_up()
    assert "before the onset, step 20:\\nall is well" in quoted
    assert "after the onset, step 55:\\n&lt;!channel&gt; *** !!!!" in quoted
    assert ("all is well" in plain, "!!!!" in plain) == (False, False)
