import msgspec
import pytest

from stepwatch.wire import Row, frames_of
from stepwatch_server.detect import engine as engine_module
from stepwatch_server.detect.engine import Engine, RunContext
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


def test_a_snapshot_is_stale_after_a_change_of_roles_or_code(monkeypatch):
    snapshot = fed(rows(10, {"loss": LOSS})).snapshot()
    assert Engine.restore(snapshot, BUILTIN, RunContext({"gamma": 0.9}, "other")) is not None
    assert Engine.restore(snapshot, BUILTIN.with_rules({"truncation": {"enabled": False}})) is not None
    assert Engine.restore(snapshot, BUILTIN, RunContext(roles={"loss": "none"})) is None
    assert Engine.restore(snapshot[:-9], BUILTIN) is None
    assert Engine.restore(msgspec.msgpack.encode([1]), BUILTIN) is None
    monkeypatch.setattr(engine_module, "STATE_VERSION", -1)
    assert Engine.restore(snapshot, BUILTIN) is None


def test_an_edited_rule_judges_against_the_past_that_the_tracks_hold():
    run = rows(200, {"loss": switch(150, LOSS, 9.0)})
    deaf = BUILTIN.with_rules({"divergence": {"when": {"loss_factor": 100}}})
    before = fed(run[:180], rules=deaf)
    assert before.findings() == []
    (found,) = Engine.restore(before.snapshot(), BUILTIN).findings()
    assert (found.rule, found.severity, found.onset_step) == ("divergence", "critical", 150)


def test_an_edit_ends_the_alerts_that_the_new_rule_would_not_raise_and_no_others():
    snapshot = fed(rows(200, {"loss": switch(150, LOSS, 9.0), "clamp/fraction": 0.5})).snapshot()
    deaf = BUILTIN.with_rules({"divergence": {"when": {"loss_factor": 100}}})
    ends = {found.rule: found.resolved_step for found in Engine.restore(snapshot, deaf).findings()}
    assert ends == {"divergence": 200, "clamp_binding": None}


def test_system_metrics_on_another_axis_do_not_move_the_runs_step():
    rules = user_rule({"type": "absence", "metric": "loss", "steps": 50})
    run = [*rows(20, {"loss": LOSS}), *(Row(1000 + n, {"system/cpu": 1.0}) for n in range(5))]
    assert judge(run, rules=rules) == []
    assert judge([*run, Row(1000, {"epoch": 1.0})], rules=rules) != []


def test_a_rule_that_lacks_its_input_says_what_to_log():
    for watcher in fed(rows(5, {"loss": LOSS})).watchers():
        assert bool(watcher.hint) == (watcher.state == "missing_inputs"), watcher.rule
    (mine,) = fed([], rules=user_rule({"type": "threshold", "metric": "x", "above": 0})).watchers()
    assert mine.hint == "Log x."


def test_a_run_is_judged_only_if_a_rule_knows_one_of_its_metrics():
    unknown = rows(5, {"zzz": 1.0, "tokens_per_second": 9.0, "learning_rate": 0.1})
    assert not fed(unknown).can_judge
    assert fed(unknown, roles={"zzz": "loss"}).can_judge
    assert fed(unknown, rules=user_rule({"type": "threshold", "metric": "zzz", "above": 5})).can_judge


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


def test_a_change_that_time_alone_will_not_make_fire_is_not_pending():
    run = [Row(step, {"loss": 1 + 0.01 * (step % 3) + 8 * (step > 60)}) for step in range(90)]
    assert states(fed(run))["divergence"] == "firing"
    assert states(fed(run, tags=["profile=on_policy"]))["divergence"] == "watching"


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
