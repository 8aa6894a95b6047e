"""What must hold for any run: findings depend on the rows alone, and only on those already seen."""

import math
import random
from itertools import pairwise

import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stepwatch.wire import Row, frames_of
from stepwatch_server.detect.engine import Engine, RunContext
from stepwatch_server.detect.finding import Finding
from stepwatch_server.detect.rules import RuleSet
from tests.detect.cases import CASES

RULES = RuleSet.from_yaml("""
rules:
  high: {when: {type: threshold, role: loss, above: 4, for: 3}}
  jump: {when: {type: change, metric: "q_*", over: 5, above: 1, relative: true}}
  grown: {when: {type: ratio, role: grad_norm, window: 10, above: 3, for: 2}}
  odd: {when: {type: zscore, role: reward, window: 20, below: -4}}
  both:
    when:
      type: any
      for: 2
      of:
        - {type: absence, metric: kl, steps: 30}
        - {type: compare, role: q_max, to_role: q_min, above: 100}
""")
NAMES = sorted({name for case in CASES for name in case.curves})
STEADY = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@st.composite
def stories(draw):
    """Two of the cases at once, perhaps stretched, with each step's metrics spread over several rows."""
    first, second = draw(st.tuples(st.sampled_from(CASES), st.sampled_from(CASES)))
    rng = random.Random(draw(st.integers(0, 1000)))
    stretch = draw(st.sampled_from([1, 1, 1, 6]))
    curves = {
        name: (lambda step, curve=curve: curve((step + stretch - 1) // stretch)) if callable(curve) else curve
        for name, curve in (second.curves | first.curves).items()
    }
    run = []
    for row in first._replace(curves=curves, steps=min(first.steps, 200) * stretch).rows():
        items = list(row.metrics.items())
        rng.shuffle(items)
        cut = rng.randint(0, len(items))
        run += [Row(row.step, dict(part)) for part in (items[:cut], items[cut:]) if part]
    return run, RunContext(first.config or second.config or {})


@st.composite
def nonsense(draw):
    """Any floats at all, in stretches, with steps that may repeat or go back."""
    names = draw(st.lists(st.sampled_from(NAMES), min_size=1, max_size=8, unique=True))
    values = st.floats() | st.sampled_from([0.0, 1.0, -1.0, 1e308, -1e308, 5e-324])
    stretches = st.tuples(st.dictionaries(st.sampled_from(names), values, min_size=1), st.integers(1, 30))
    run, step = [], 0
    for metrics, length in draw(st.lists(stretches, min_size=1, max_size=8)):
        stride = draw(st.sampled_from([1, 1, 1, 0, -1, 2**40]))
        run += [Row(step := step + stride, metrics) for _ in range(length)]
    keys = st.sampled_from(["v_min", "v_max", "gamma", "max_abs_reward", "n_atoms"])
    return run, RunContext(draw(st.dictionaries(keys, values)))


def feed(run, context, cuts=(), restart=False):
    engine, reported = Engine(RULES, context), {}
    for start, end in pairwise([0, *sorted(cuts), len(run)]):
        for found in engine.feed(frames_of(run[start:end])):
            reported[found.rule, found.metric, found.fired_step] = found
        if restart:
            engine = Engine.restore(engine.snapshot(), RULES, context)
    assert list(reported.values()) == engine.findings()
    return engine


runs = stories() | nonsense()


@settings(STEADY, max_examples=120)
@given(runs, st.data(), st.booleans())
def test_neither_batching_nor_a_restart_changes_the_findings(run_and_context, data, restart):
    run, context = run_and_context
    cuts = data.draw(st.lists(st.integers(0, len(run)), min_size=1, max_size=20))
    whole, pieces = feed(run, context), feed(run, context, cuts, restart)
    assert pieces.findings() == whole.findings()
    assert pieces.watchers() == whole.watchers()


@settings(STEADY, max_examples=10)
@given(stories())
def test_a_restart_after_every_row_changes_nothing(run_and_context):
    run, context = run_and_context
    assert (
        feed(run[:400], context, range(400), restart=True).findings() == feed(run[:400], context).findings()
    )


@settings(STEADY, max_examples=60)
@given(stories())
def test_a_log_cut_at_an_alerts_step_still_gives_that_alert(run_and_context):
    def essence(found):
        return found.rule, found.metric, found.severity, found.fired_step, found.step

    run, context = run_and_context
    for found in feed(run, context).findings()[:6]:
        cut = feed([row for row in run if row.step <= found.step], context)
        assert essence(found) in map(essence, cut.findings())


@settings(STEADY, max_examples=300)
@given(nonsense())
def test_no_values_make_a_rule_throw_or_a_finding_unfit_for_json(run_and_context):
    engine = feed(*run_and_context)
    watchers = engine.watchers()
    assert [watcher.error for watcher in watchers if watcher.error] == []
    findings = engine.findings()
    assert msgspec.json.decode(msgspec.json.encode(findings), type=list[Finding]) == findings
    assert all(math.isfinite(line.value) for watcher in watchers for line in watcher.thresholds)
