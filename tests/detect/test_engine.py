import msgspec
import pytest

from stepwatch.wire import Row, frames_of
from stepwatch_server.detect import engine as engine_module
from stepwatch_server.detect.engine import Engine, RunContext
from stepwatch_server.detect.engine.replay import judge_attempts
from stepwatch_server.detect.episodes import MAX_EPISODES_PER_RULE
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.detect.rules.catalog import Divergence
from tests.detect.cases import LOSS
from tests.detect.runs import NAN, fed, judge, rows, switch, user_rule

BUILTIN = RuleSet.builtin()


def states(engine):
    return {watcher.rule: watcher.state for watcher in engine.watchers()}


def test_feed_reports_each_change_once():
    engine = Engine(BUILTIN)
    changes = [engine.feed(frames_of([row])) for row in rows(40, {"loss": switch(10, 1.0, NAN, until=15)})]
    seen = [(step, f.severity, f.resolved_step) for step, batch in enumerate(changes, 1) for f in batch]
    assert seen == [(10, "warning", None), (11, "critical", None), (24, "critical", 24)]
    assert len(engine.findings()) == 1


def test_a_metric_on_its_own_step_axis_is_not_late():
    engine = fed([Row(4000, {"loss": 1.0}), Row(1000, {"eval_loss": 1.0}), Row(4000, {"loss": 1.0})])
    assert not engine.saw_late_points


def test_a_late_point_is_flagged_and_checked_only_for_being_finite():
    engine = fed([*rows(50, {"loss": LOSS}), *[Row(20, {"loss": 1e9})] * 10])
    assert engine.saw_late_points
    assert engine.findings() == []
    assert [found.rule for found in engine.feed(frames_of([Row(21, {"loss": NAN})]))] == ["nonfinite"]


def test_a_name_that_appears_in_mid_run_is_watched():
    run = rows(300, {"epoch": 1, "loss": switch(100, None, switch(250, 1.0, 20.0))})
    assert [found.rule for found in judge(run)] == ["divergence"]


def test_thousands_of_names_keep_the_state_small_and_still_show_a_nan():
    curves = {f"critic_loss/task_{index}": 1 for index in range(5000)}
    engine = fed(rows(6, curves | {"critic_loss/task_4999": switch(4, 1, NAN)}))
    (found,) = engine.findings()
    assert (found.metric, found.severity) == ("critic_loss/task_4999", "critical")
    assert len(engine.snapshot()) < 200_000


def test_the_state_does_not_grow_with_the_run():
    assert len(fed(rows(60_000, {"loss": LOSS})).snapshot()) < 10_000


def test_a_flapping_rule_stops_opening_episodes():
    rules = user_rule({"type": "threshold", "metric": "x", "above": 0}, clear_after=1)
    findings = judge(rows(2000, {"x": lambda step: step % 2}), rules=rules)
    assert len(findings) == MAX_EPISODES_PER_RULE
    assert findings[-1].resolved_step is None


def test_a_rule_that_throws_is_reported_and_stops_nothing_else(monkeypatch):
    monkeypatch.setattr(Divergence, "judge", lambda *_: 1 / 0)
    engine = Engine(BUILTIN)
    engine.feed(frames_of(rows(20, {"loss": switch(10, 1.0, NAN)})))
    restored = Engine.restore(engine.snapshot(), BUILTIN)
    assert [found.rule for found in restored.findings()] == ["nonfinite"]
    (broken,) = [watcher for watcher in restored.watchers() if watcher.state == "error"]
    assert (broken.rule, broken.error) == ("divergence", "ZeroDivisionError: division by zero")


def test_a_snapshot_is_stale_after_a_change_of_rules_roles_or_code(monkeypatch):
    snapshot = fed(rows(10, {"loss": LOSS})).snapshot()
    assert Engine.restore(snapshot, BUILTIN, RunContext({"gamma": 0.9}, "other")) is not None
    assert Engine.restore(snapshot, BUILTIN.with_rules({"truncation": {"enabled": False}})) is None
    assert Engine.restore(snapshot, BUILTIN, RunContext(roles={"loss": "none"})) is None
    assert Engine.restore(snapshot[:-9], BUILTIN) is None
    assert Engine.restore(msgspec.msgpack.encode([1]), BUILTIN) is None
    monkeypatch.setattr(engine_module, "STATE_VERSION", -1)
    assert Engine.restore(snapshot, BUILTIN) is None


def test_role_overrides_bind_and_unbind():
    run = rows(100, {"objective": switch(50, LOSS, 30.0), "loss": switch(50, LOSS, 30.0)})
    (found,) = judge(run, roles={"objective": "loss", "loss": "none"})
    assert (found.rule, found.metric) == ("divergence", "objective")


def test_a_rule_that_leaves_its_scope_resolves():
    rules = user_rule({"type": "threshold", "metric": "x", "above": 0}, scope={"tag": "watched"})
    engine = fed(rows(5, {"x": 1}), rules=rules, tags=["watched"])
    engine.update_context(RunContext())
    (found,) = engine.feed([])
    assert found.resolved_step == 5


def test_watchers_say_what_each_rule_is_doing():
    rules = BUILTIN.with_rules({"truncation": {"enabled": False}})
    curves = {"loss": switch(99, LOSS, 50.0), "clamp/fraction": 0.5, "grad_norm": 1.0}
    engine = fed(rows(100, curves), rules=rules)
    expected = {
        "divergence": "pending",
        "clamp_binding": "firing",
        "gradient_explosion": "watching",
        "truncation": "off",
        "bounds_mismatch": "missing_inputs",
    }
    assert states(engine).items() >= expected.items()
    watchers = {watcher.rule: watcher for watcher in engine.watchers()}
    assert watchers["bounds_mismatch"].missing[:2] == ("v_min", "v_max")
    assert [(line.metric, line.value) for line in watchers["clamp_binding"].thresholds] == [
        ("clamp/fraction", 0.2)
    ]


@pytest.mark.parametrize(
    "config",
    [{"v_min": "-2", "v_max": "2.0"}, {"agent": {"Vmin": -2, "Vmax": 2}}, {"c51.v_min": -2, "c51.v_max": 2}],
)
def test_bounds_are_found_in_text_and_nested_config(config):
    assert [found.rule for found in judge(rows(3, {"q_max": 375}), config)] == ["bounds_mismatch"]


@pytest.mark.parametrize("bound", [float("inf"), "Infinity", None, "wide", [1], 10**400])
def test_an_unusable_bound_is_no_bound(bound):
    assert judge(rows(3, {"q_max": 375}), {"v_min": -2, "v_max": bound}) == []


def test_a_restart_supersedes_the_failure_that_it_rolled_back():
    broken = rows(100, {"loss": switch(80, LOSS, NAN), "grad_norm": 1.0})
    resumed = rows(150, {"loss": LOSS, "grad_norm": 1.0})[70:]
    assert judge_attempts([broken, resumed], BUILTIN, RunContext()).findings() == []
    assert judge_attempts([broken, resumed[25:]], BUILTIN, RunContext()).findings()[0].onset_step == 80


def test_rows_out_of_order_are_judged_in_step_order():
    run = rows(200, {"loss": switch(150, LOSS, 9.0)})
    assert judge_attempts([run[::-1]], BUILTIN, RunContext()).findings() == judge(run) != []
