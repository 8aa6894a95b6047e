"""Small made-up runs, and ways to judge them."""

import math
import random

from stepwatch.wire import Row, frames_of
from stepwatch_server.detect.engine import Engine, RunContext
from stepwatch_server.detect.rules import RuleSet

NAN, INF = math.nan, math.inf


def rows(steps, curves, seed=0, noise=0.03):
    """Rows for steps 1 to `steps`. A curve is a number or a function of the step; None leaves a gap.

    Floats get multiplicative noise, and other numbers stay exact.
    """
    rng = random.Random(seed)

    def sample(curve, step):
        value = curve(step) if callable(curve) else curve
        return value * (1 + rng.gauss(0, noise)) if isinstance(value, float) else value and float(value)

    made = []
    for step in range(1, steps + 1):
        metrics = {name: sample(curve, step) for name, curve in curves.items()}
        made.append(Row(step, {name: value for name, value in metrics.items() if value is not None}))
    return made


def switch(at, before, after, until=INF):
    """`before`, but `after` from step `at` and below `until`."""

    def curve(step):
        part = after if at <= step < until else before
        return part(step) if callable(part) else part

    return curve


def settle(start, end, pace=25):
    return lambda step: end + (start - end) * math.exp(-step / pace)


def at_steps(steps, value, otherwise):
    return lambda step: value if step in steps else otherwise


def fed(run, config=None, rules=None, **context):
    engine = Engine(rules or RuleSet.builtin(), RunContext(config or {}, **context))
    engine.feed(frames_of(run))
    assert [watcher.error for watcher in engine.watchers() if watcher.error] == []
    return engine


def judge(run, config=None, rules=None, **context):
    return fed(run, config, rules, **context).findings()


def user_rule(when, **fields):
    return RuleSet.builtin().with_rules({"mine": {"when": when, **fields}}).only("mine")
