"""Rules: listing, saving and tuning them, and trying one on stored runs."""

import time
from collections import Counter
from typing import Annotated, Any, Literal, get_args

import msgspec
from fastapi import APIRouter
from fastapi import Body as WholeBody
from pydantic import BaseModel, Field

from stepwatch_server.alerts import grouping, lifecycle
from stepwatch_server.alerts.rulebook import ANY_OTHER_RUN
from stepwatch_server.api.access import Caller
from stepwatch_server.api.fields import Body, Name, RunId, Tree
from stepwatch_server.api.routes.incident_replies import FindingReply
from stepwatch_server.api.services import App, Services
from stepwatch_server.detect.finding import SEVERITY_ORDER, Finding
from stepwatch_server.detect.liveness import PRESENCE_RULES
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.ingest.replay import context_of, replay
from stepwatch_server.store import alerts, inbox, incidents, runs
from stepwatch_server.store.incidents import Verdict
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader, Transaction

router = APIRouter(tags=["Rules"])

MAX_BACKTEST_RUNS = 100

_EXAMPLES = [{"enabled": False}]


class Record(BaseModel):
    """The stored incidents in which a rule warned or paged, and the verdicts on them."""

    incidents: int
    real: int
    false_alarm: int
    expected: int


class RuleReply(BaseModel):
    name: str
    origin: Literal["builtin", "file", "api"] = Field(description="Of its latest definition")
    builtin: bool
    description: str
    enabled: bool = Field(description="For the runs that the definition's scope covers")
    enabled_elsewhere: bool = Field(description="For the runs that no scope covers")
    definition: dict[str, Any] = Field(description="With every tuning applied")
    saved: dict[str, Any] | None = Field(description="What was saved through the API")
    error: str | None = Field(description="Why what was saved no longer applies")
    defaults: dict[str, Any] = Field(description="A built-in rule's settings, where nothing saved tunes them")
    record: Record


class RuleList(BaseModel):
    rules: list[RuleReply]


class Backtest(Body):
    name: Name | None = Field(None, description="The name it would be saved under; needed to try a tuning")
    rule: Tree = Field(description="The definition, as in a rules file")
    runs: list[RunId] = Field(min_length=1, max_length=MAX_BACKTEST_RUNS)


class Judged(BaseModel):
    incident: int
    title: str
    verdict: Verdict
    still_fires: bool


class BacktestResult(BaseModel):
    run: str
    outcome: Literal["tried", "off", "out_of_scope", "not_replayable", "missing_inputs", "error"] = Field(
        description="Only `tried` makes an empty list of alerts mean that the rule would have been quiet"
    )
    alerts: list[FindingReply] = Field(default_factory=list)
    metrics: list[str] = Field(default_factory=list, description="Those that the rule read")
    missing: list[str] = Field(default_factory=list, description="Roles, metrics or config keys")
    judged: list[Judged] = Field(default_factory=list, description="The rule's incidents that have a verdict")


class BacktestResults(BaseModel):
    results: list[BacktestResult]


def _describe(app: Services, reader: Reader) -> dict[str, RuleReply]:
    edition, records = app.rulebook.edition(reader), inbox.records(reader)
    unusable = {"origin": "api", "builtin": False, "description": "", "enabled": False}
    fields: dict[str, dict[str, Any]] = {
        rule.name: {name: getattr(rule, name) for name in (*unusable, "definition")}
        for rule in edition.rules.describe()
    }
    for name in edition.errors:
        fields.setdefault(name, {**unusable, "definition": edition.saved[name]})
    described = {}
    for name, rest in fields.items():
        elsewhere = edition.rules.rule_for(name, ANY_OTHER_RUN)
        described[name] = RuleReply(
            name=name,
            enabled_elsewhere=elsewhere is not None and elsewhere.enabled,
            saved=edition.saved.get(name),
            error=edition.errors.get(name),
            defaults=_defaults(app, name) if rest["builtin"] else {},
            record=_record(records[name]),
            **rest,
        )
    return described


def _defaults(app: Services, name: str) -> dict[str, Any]:
    rule = app.rulebook.base.rule_for(name, ANY_OTHER_RUN)
    settings: dict[str, Any] = msgspec.to_builtins(rule.when) if rule else {}
    settings.pop("type", None)
    if name == "lost":
        settings["seconds"] = settings.get("seconds") or app.settings.lost_after
    return settings


def _record(verdicts: Counter[Verdict | None]) -> Record:
    given = {verdict: verdicts[verdict] for verdict in get_args(Verdict)}
    return Record(incidents=verdicts.total(), **given)


@router.get("/rules")
def list_rules(app: App) -> RuleList:
    with app.db.read() as reader:
        return RuleList(rules=list(_describe(app, reader).values()))


@router.put("/rules/{name}")
def save_rule(
    name: Name, definition: Annotated[Tree, WholeBody(examples=_EXAMPLES)], app: App, caller: Caller
) -> RuleReply:
    """The body is the definition, as in a rules file. Under a built-in rule's name, it tunes that rule."""

    def save(tx: Transaction) -> RuleReply:
        app.rulebook.save(tx, name, definition, caller.name, time.time())
        _withdraw_where_off(app, tx, name)
        return _describe(app, tx)[name]

    return app.db.write(save)


@router.delete("/rules/{name}", status_code=204)
def delete_rule(name: Name, app: App) -> None:
    """A rule that is built in or in the rules file goes back to how it is defined there."""

    def remove(tx: Transaction) -> None:
        app.rulebook.remove(tx, name)
        _withdraw_where_off(app, tx, name)

    app.db.write(remove)


def _withdraw_where_off(app: Services, tx: Transaction, name: str) -> None:
    """A run that sends nothing more would never be judged again. One that has ended keeps its record."""
    rules = app.rulebook.current(tx)
    for run_id in alerts.runs_firing(tx, name):
        if (run := runs.try_lock(tx, run_id)) and not run.has_ended:
            rule = rules.rule_for(name, context_of(tx, run))
            if rule is None or not rule.enabled:
                lifecycle.withdraw(tx, run, name, time.time())


@router.post("/rules/backtest")
def backtest(body: Backtest, app: App) -> BacktestResults:
    """The alerts that a rule would have raised on stored runs. Nothing is saved, and nobody is paged."""
    name = body.name or _implied_name(body.rule)
    rules = app.rulebook.trial(name, body.rule)
    with app.db.read() as reader:
        for run_id in body.runs:
            runs.get(reader, run_id)
    results = []
    for run_id in dict.fromkeys(body.runs):
        with app.db.read() as reader:
            results.append(_try_on(reader, runs.get(reader, run_id), rules, name))
    return BacktestResults(results=results)


def _try_on(reader: Reader, run: Run, rules: RuleSet, name: str) -> BacktestResult:
    rule = rules.rule_for(name, context_of(reader, run))
    if name in PRESENCE_RULES:
        return BacktestResult(run=run.id, outcome="not_replayable")
    if rule is None or not rule.enabled:
        return BacktestResult(run=run.id, outcome="off" if rule else "out_of_scope")
    engine = replay(reader, run, rules)
    findings = engine.findings()
    [watcher] = engine.watchers()
    is_tried = findings or watcher.state not in ("missing_inputs", "error")
    return BacktestResult(
        run=run.id,
        outcome="tried" if is_tried else "error" if watcher.error else "missing_inputs",
        alerts=[FindingReply.of(finding) for finding in findings],
        metrics=list(watcher.metrics),
        missing=list(watcher.missing),
        judged=_judged(reader, run, name, findings),
    )


def _judged(reader: Reader, run: Run, name: str, findings: list[Finding]) -> list[Judged]:
    """Alerts in steps that a restart has replaced are left out, since a replay does not read those."""
    own = [alert for alert in alerts.of_run(reader, run, [name]) if alert.ending != "restarted"]
    return [
        Judged(
            incident=incident.id,
            title=incident.ranked()[0].title,
            verdict=incident.verdict,
            still_fires=any(
                grouping.overlap(alert.finding, finding)
                and SEVERITY_ORDER[finding.severity] >= SEVERITY_ORDER[alert.severity]
                for alert in own
                if alert.incident_id == incident.id
                for finding in findings
            ),
        )
        for incident in incidents.by_id(reader, {alert.incident_id for alert in own})
        if incident.verdict
    ]


def _implied_name(definition: dict[str, Any]) -> str:
    """A built-in rule's complete definition names it as its type."""
    when = definition.get("when")
    kind = when.get("type") if isinstance(when, dict) else None
    return next((rule.name for rule in RuleSet.builtin().describe() if rule.name == kind), "backtest")
