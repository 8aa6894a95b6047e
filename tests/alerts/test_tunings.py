"""Several tunings of one rule, and the one that is offered for a false alarm."""

import json
import time

import pytest

from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.detect.context import RunContext
from stepwatch_server.detect.rules import RuleError, RuleSet
from stepwatch_server.store.schema.alerts import rule_definitions
from tests.alerts.project import Project, broken, healthy
from tests.support.server import new_id

FILE = """
rules:
  divergence:
    - {when: {samples: 9}, scope: {run: odd}}
    - {when: {loss_factor: 4, samples: 8}, scope: {group: sweep}}
    - {when: {loss_factor: 3}, scope: {project: [a, b]}}
    - {when: {q_factor: 20}, action: stop}
    - {severity: warning, scope: {project: c}}
"""


@pytest.fixture
def project(server):
    made = Project(server)
    yield made
    made.clean_up()


def rise(factor):
    """A loss that falls, and then stays at a multiple of its best level."""
    return [
        (step, {"loss": (1 + 5 * 0.95**step if step < 200 else factor) + step % 7 / 300})
        for step in range(300)
    ]


def incident_of(project, rows, verdict):
    run = project.run()
    project.server.log(run, rows)
    [incident] = project.listed("incidents", run=run, severity="critical")
    return project.call("POST", f"/incidents/{incident['id']}/verdict", {"verdict": verdict})


def offers_for(project, incident):
    return project.call("POST", f"/incidents/{incident['id']}/tunings")


def verdicts_kept(offer):
    return sorted((one["verdict"], one["still_fires"]) for run in offer["results"] for one in run["judged"])


@pytest.mark.parametrize(
    ("context", "settings"),
    [
        (RunContext(project="z"), (2, 6, None)),
        (RunContext(project="b"), (3, 6, None)),
        (RunContext(project="a", group="sweep"), (4, 8, None)),
        (RunContext(project="c", group="sweep", run="odd"), (4, 9, "warning")),
    ],
)
def test_tunings_add_up_and_the_narrowest_has_the_last_word(context, settings):
    rule = RuleSet.from_yaml(FILE).rule_for("divergence", context)
    assert (rule.when.loss_factor, rule.when.samples, rule.severity, rule.when.q_factor) == (*settings, 20)


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ("    - {scope: {project: [b, a]}}", "9.*the same scope"),
        ("    - {when: {loss_factor: 0}, scope: {tag: x}}", "9.*loss_factor"),
        ("    - {scope: {team: x}}", "9.*team"),
        ("    - {severity: info, action: stop, scope: {tag: x}}", "9.*only on a critical alert"),
        ("  mine: [{when: {type: absence, metric: a, steps: 1}}, {}]", "9.*not a built-in rule"),
        ("  truncation: []", "9.*truncation"),
    ],
)
def test_a_mistake_in_a_list_is_placed(more, words):
    with pytest.raises(RuleError, match=words):
        RuleSet.from_yaml(FILE + more)


def test_a_tuning_does_not_carry_a_files_rule_beyond_its_scope():
    rules = RuleSet.from_yaml("rules: {mine: {when: {type: absence, metric: a, steps: 1}, scope: {tag: x}}}")
    tuned = rules.with_rules({"mine": {"severity": "info", "scope": {"project": "p"}}})
    assert tuned.rule_for("mine", RunContext(project="p")) is None
    assert tuned.rule_for("mine", RunContext(project="p", tags=["x"])).severity == "info"


def test_a_tuning_from_the_released_version_stays_beside_a_new_one(desk):
    old = {"when": {"q_factor": 20}, "scope": {"project": "old"}}
    row = {"name": "divergence", "revision": "1", "definition": json.dumps(old), "created": 1, "updated": 1}
    desk.db.write(lambda tx: tx.execute(rule_definitions.insert().values(row)))
    book, new = RuleBook(None), {"when": {"q_factor": 30}, "scope": {"project": "new"}}
    desk.db.write(lambda tx: book.save(tx, "divergence", new, None, time.time()))
    with desk.db.read() as reader:
        rules = book.current(reader)
    factors = [
        rules.rule_for("divergence", RunContext(project=name)).when.q_factor for name in ("old", "new", "z")
    ]
    assert factors == [20, 30, 7]


def test_a_tuning_replaces_only_that_for_its_own_scope(project):
    group, plain = new_id(), project.run()
    grouped, single = project.run(group=group), project.run(group=group)
    project.rule("divergence", when={"loss_factor": 50})
    project.rule("divergence", severity="info", scope={"run": single})
    project.rule("divergence", when={"loss_factor": 2}, scope={"group": group})
    saved = project.rule("divergence", when={"loss_factor": 40}, scope={"project": [project.name]})
    assert [list(one["definition"]["scope"]) for one in saved["tunings"]] == [["run"], ["group"], ["project"]]
    assert saved["saved"]["when"] == {"loss_factor": 40}
    for run in (plain, grouped, single):
        project.server.log(run, rise(5))
    assert {one["run"]: one["severity"] for one in project.listed("alerts")} == {
        grouped: "critical",
        single: "info",
    }

    project.call("PATCH", f"/runs/{plain}", {"group": group})
    assert [one["severity"] for one in project.listed("alerts", run=plain)] == ["critical"]
    path = f"/rules/divergence?tuning={saved['tunings'][1]['key']}"
    project.call("DELETE", path, status=204)
    project.call("DELETE", path, status=404)
    [rule] = [one for one in project.server.get("/rules")["rules"] if one["name"] == "divergence"]
    assert len(rule["tunings"]) == 2


def test_the_offer_is_quiet_on_the_false_alarm_and_keeps_what_was_real(project):
    project.rule("divergence", when={"q_factor": 9})
    real, incident = incident_of(project, rise(12), "real"), incident_of(project, rise(2.6), "false_alarm")
    for restarted in (real, incident):
        project.server.log(restarted["run"], rise(1)[150:], launch="from a checkpoint")
    [offer] = offers_for(project, incident)["offers"]
    assert offer["definition"] == {
        "scope": {"project": project.name},
        "when": {"q_factor": 9, "loss_factor": offer["after"]},
    }
    assert 2.6 < offer["after"] <= 4
    assert verdicts_kept(offer) == [("false_alarm", False), ("real", True)]

    project.rule("divergence", **offer["definition"])
    project.server.log(again := project.run(), rise(2.6))
    assert project.listed("alerts", run=again, severity="critical") == []
    assert offers_for(project, incident) == {"offers": [], "without": ["divergence"]}


def test_the_offer_says_what_it_would_lose(project):
    name = new_id()
    project.rule(name, when={"type": "threshold", "metric": "heat", "below": 10}, severity="critical")
    incident_of(project, [(step, {"heat": 8}) for step in range(200)], "real")
    incident = incident_of(project, [(step, {"heat": 6}) for step in range(200)], "expected")
    [offer] = offers_for(project, incident)["offers"]
    assert (offer["setting"], offer["after"]) == ("below", 5)
    assert verdicts_kept(offer) == [("expected", False), ("real", False)]


def test_a_rule_that_follows_the_clock_has_no_offer(project):
    project.call("PUT", f"/runs/{project.run()}", {"status": "failed"})
    assert offers_for(project, project.listed("incidents")[0]) == {"offers": [], "without": ["run_failed"]}


def test_a_longer_wait_is_offered_only_for_what_has_ended(project):
    passing = incident_of(project, healthy(0, 50) + broken(50, 53) + healthy(53, 300), "false_alarm")
    lasting = incident_of(project, healthy(0, 50) + broken(50, 53), "false_alarm")
    assert offers_for(project, passing)["offers"][0]["setting"] == "samples"
    assert offers_for(project, lasting)["offers"][0]["definition"] == {
        "scope": {"run": lasting["run"]},
        "severity": "warning",
    }
