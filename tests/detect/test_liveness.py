import msgspec
import pytest

from stepwatch_server.detect.engine import RunContext
from stepwatch_server.detect.liveness import Pace, judge_failure, judge_liveness
from stepwatch_server.detect.rules import RuleSet

BUILTIN = RuleSet.builtin()


def paced(*gaps):
    pace = Pace()
    pace.advance(0, 0.0)
    for gap in gaps:
        pace.advance(pace.step + 1, pace.time + gap)
    return pace


def judged(pace, stalled=0, silent=0, heartbeats=True, up_for=1e9, rules=BUILTIN, started=None):
    now = pace.time + max(stalled, silent)
    return judge_liveness(
        rules,
        RunContext(),
        pace,
        now=now,
        last_contact=now - silent,
        sends_heartbeats=heartbeats,
        server_up_since=now - up_for,
        lost_after=60,
        started=started,
    )


BRISK = [1] * 100


@pytest.mark.parametrize(
    ("gaps", "situation", "expected"),
    [
        (BRISK, {"silent": 61}, {"lost": "critical"}),
        (BRISK, {"silent": 59}, {}),
        (BRISK, {"silent": 9999}, {"lost": "critical"}),
        (BRISK, {"silent": 9999, "up_for": 30}, {}),
        (BRISK, {"silent": 9999, "heartbeats": False}, {"quiet": "warning"}),
        (BRISK, {"silent": 800, "heartbeats": False}, {}),
        ([600] * 5, {"silent": 2000, "heartbeats": False}, {}),
        (BRISK, {"stalled": 290}, {}),
        (BRISK, {"stalled": 310}, {"no_progress": "warning"}),
        (BRISK, {"stalled": 2800}, {"no_progress": "critical"}),
        (BRISK, {"stalled": 9999, "up_for": 100}, {}),
        ([238] * 5, {"stalled": 2000}, {}),
        ([*BRISK, 2400, *BRISK], {"stalled": 2800}, {}),
        ([], {"stalled": 1000}, {}),
        ([], {"stalled": 9999}, {"no_progress": "warning"}),
        ([1] * 2000 + [3] * 300, {}, {"slowdown": "warning"}),
        ([1] * 2000 + [3] * 100, {}, {}),
        ([1] * 2000 + [1.6] * 600, {}, {}),
        ([1] * 2000 + [5000] + [1] * 10, {}, {}),
        ([1] * 2000 + [3] * 300 + [1] * 300, {}, {}),
        ([0.1] * 7000 + [1] * 3000, {}, {}),
    ],
)
def test_liveness(gaps, situation, expected):
    assert {found.rule: found.severity for found in judged(paced(*gaps), **situation)} == expected


def test_a_hang_before_the_first_step_warns():
    assert judged(Pace(), stalled=2000, started=0.0) == []
    (found,) = judged(Pace(), stalled=3000, started=0.0)
    assert (found.rule, found.severity) == ("no_progress", "warning")


def test_a_slowdown_keeps_its_identity_while_it_lasts():
    (early,), (later,) = (judged(paced(*[1] * 4000, *[3] * slow)) for slow in (300, 600))
    assert (early.fired_step, early.onset_step) == (later.fired_step, later.onset_step)
    assert "0.333 steps a second, against its usual 1" in early.message


def test_liveness_rules_can_be_tuned_and_switched_off():
    rules = BUILTIN.with_rules({"lost": {"enabled": False}, "no_progress": {"when": {"seconds": 20}}})
    assert judged(paced(*BRISK), silent=100, rules=rules) == []
    assert [found.rule for found in judged(paced(*BRISK), stalled=30, rules=rules)] == ["no_progress"]


def test_a_pace_stays_small_and_survives_encoding():
    pace = paced(*[50] * 5000)
    encoded = msgspec.json.encode(pace)
    assert len(encoded) < 3000
    assert msgspec.json.decode(encoded, type=Pace) == pace
    assert pace.steps_per_second == 0.02


def test_a_crash_gives_the_point_of_its_traceback():
    reason = "Traceback (most recent call last):\n  File ...\nRuntimeError: CUDA out of memory {0}"
    found = judge_failure(BUILTIN, RunContext(), step=7, reason=reason, rank=2)
    assert found.message == "On rank 2: The run failed at step 7: RuntimeError: CUDA out of memory {0}"
    assert found.severity == "critical"
    switched_off = BUILTIN.with_rules({"run_failed": {"enabled": False}})
    assert judge_failure(switched_off, RunContext(), step=7, reason=None) is None
