"""Trying a rule on stored runs, and finding the tuning that would have spared somebody a false alarm."""

import time
from typing import Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from stepwatch_server.alerts import grouping
from stepwatch_server.alerts.matching import is_worse
from stepwatch_server.api.fields import Body, Name, RunId, Tree
from stepwatch_server.api.routes.alerts import Id
from stepwatch_server.api.routes.incident_replies import FindingReply
from stepwatch_server.api.services import App, Services
from stepwatch_server.detect.finding import Finding
from stepwatch_server.detect.liveness import LIVENESS_NAMES
from stepwatch_server.detect.rules import RuleSet, scope_of
from stepwatch_server.ingest import offers
from stepwatch_server.ingest.replay import context_of, replay
from stepwatch_server.store import alerts, inbox, incidents, runs
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.incidents import Verdict
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader

router = APIRouter(tags=["Rules"])

MAX_BACKTEST_RUNS = 100

_MAX_REAL_INCIDENTS = 20


class Backtest(Body):
    name: Name | None = Field(None, description="The name it would be saved under; needed to try a tuning")
    rule: Tree = Field(description="The definition, as in a rules file")
    runs: list[RunId] = Field(min_length=1, max_length=MAX_BACKTEST_RUNS)


class JudgedIncident(BaseModel):
    incident: int
    title: str
    verdict: Verdict
    still_fires: bool


class BacktestResult(BaseModel):
    run: str
    run_name: str
    outcome: Literal["tried", "off", "out_of_scope", "not_replayable", "missing_inputs", "error"] = Field(
        description="Only `tried` makes an empty list of alerts mean that the rule would have been quiet"
    )
    alerts: list[FindingReply] = Field(default_factory=list)
    metrics: list[str] = Field(default_factory=list, description="Those that the rule read")
    missing: list[str] = Field(default_factory=list, description="Roles, metrics or config keys")
    judged: list[JudgedIncident] = Field(
        default_factory=list, description="The rule's incidents that have a verdict"
    )


class BacktestResults(BaseModel):
    results: list[BacktestResult]


class OfferReply(BaseModel):
    rule: str
    definition: dict[str, Any] = Field(description="To save under the rule's name")
    key: str = Field(description="Of its scope")
    setting: str = Field(description="The one that it changes")
    before: float | str
    after: float | str
    results: list[BacktestResult] = Field(description="On the incident's run, and where the rule was right")

    @property
    def losses(self) -> int:
        return sum(
            one.verdict == "real" and not one.still_fires for run in self.results for one in run.judged
        )


class Offers(BaseModel):
    offers: list[OfferReply]
    without: list[str] = Field(description="The incident's gravest rules for which none was found")


@router.post("/incidents/{incident_id}/tunings")
def offer_tunings(incident_id: Id, app: App) -> Offers:
    """For each of its gravest rules, a small change with which it would have been quiet. Nothing is saved."""
    with app.db.read() as reader:
        incident = incidents.get(reader, incident_id)
        run, worst = incidents.runs_of(reader, [incident])[incident.run_pk], incident.worst_first()
        gravest = [
            alert for alert in grouping.of_leading_attempt(worst) if alert.severity == worst[0].severity
        ]
        found = {
            name: _best_offer(app, reader, run, [alert for alert in gravest if alert.rule == name])
            for name in dict.fromkeys(alert.rule for alert in gravest)
        }
    return Offers(
        offers=[offer for offer in found.values() if offer],
        without=[name for name, offer in found.items() if not offer],
    )


def _best_offer(app: Services, reader: Reader, run: Run, unwanted: list[Alert]) -> OfferReply | None:
    """The least change of those that lose the fewest real incidents."""
    name, edition = unwanted[0].rule, app.rulebook.edition(reader)
    real = inbox.listed(
        reader, inbox.IncidentFilter(rule=name, verdict="real", limit=_MAX_REAL_INCIDENTS), time.time()
    )
    subjects = {run.pk: run} | incidents.runs_of(reader, real)
    best = None
    for offer in offers.find(reader, run, edition, unwanted):
        rules = app.rulebook.trial(name, offer.definition, edition.saved.get(name, ()))
        results = [_try_on(reader, subject, rules, name) for subject in subjects.values()]
        tried = OfferReply(rule=name, key=scope_of(offer.definition).key, results=results, **offer._asdict())
        best = min(best or tried, tried, key=lambda one: one.losses)
        if not best.losses:
            break
    return best


@router.post("/rules/backtest")
def backtest(body: Backtest, app: App) -> BacktestResults:
    """The alerts that a rule would have raised on stored runs. Nothing is saved, and nobody is paged."""
    name = body.name or _implied_name(body.rule)
    with app.db.read() as reader:
        saved = app.rulebook.edition(reader).saved.get(name, ()) if body.name else ()
        rules = app.rulebook.trial(name, body.rule, saved)
        for run_id in body.runs:
            runs.get(reader, run_id)
    results = []
    for run_id in dict.fromkeys(body.runs):
        with app.db.read() as reader:
            results.append(_try_on(reader, runs.get(reader, run_id), rules, name))
    return BacktestResults(results=results)


def _try_on(reader: Reader, run: Run, rules: RuleSet, name: str) -> BacktestResult:
    rule = rules.rule_for(name, context_of(reader, run))
    if name in LIVENESS_NAMES:
        return BacktestResult(run=run.id, run_name=run.name, outcome="not_replayable")
    if rule is None or not rule.enabled:
        return BacktestResult(run=run.id, run_name=run.name, outcome="off" if rule else "out_of_scope")
    engine = replay(reader, run, rules)
    findings = engine.findings()
    [watcher] = engine.watchers()
    is_tried = findings or watcher.state not in ("missing_inputs", "error")
    return BacktestResult(
        run=run.id,
        run_name=run.name,
        outcome="tried" if is_tried else "error" if watcher.error else "missing_inputs",
        alerts=[FindingReply.of(finding) for finding in findings],
        metrics=list(watcher.metrics),
        missing=list(watcher.missing),
        judged=_judged(reader, run, rules, name, findings),
    )


def _judged(
    reader: Reader, run: Run, rules: RuleSet, name: str, findings: list[Finding]
) -> list[JudgedIncident]:
    """Each is tried on the run as it then stood, since a real failure's points have often been replaced."""
    found = {attempt.pk: findings for attempt in runs.attempts_of(reader, run)[-1:]}

    def still_fires(alert: Alert) -> bool:
        if (pk := alert.attempt_pk) is not None and pk not in found:
            found[pk] = replay(reader, run, rules, as_of=pk).findings()
        again = (
            one for one in (findings if pk is None else found[pk]) if grouping.overlap(alert.finding, one)
        )
        return any(not is_worse(alert.finding, one) for one in again)

    judged = []
    for incident in incidents.by_id(
        reader, {alert.incident_id for alert in alerts.of_run(reader, run, [name])}
    ):
        if incident.verdict:
            gravest = next(alert for alert in incident.worst_first() if alert.rule == name)
            title = incident.ranked()[0].title
            judged.append(
                JudgedIncident(
                    incident=incident.id,
                    title=title,
                    verdict=incident.verdict,
                    still_fires=still_fires(gravest),
                )
            )
    return judged


def _implied_name(definition: dict[str, Any]) -> str:
    """A built-in rule's complete definition names it as its type."""
    when = definition.get("when")
    kind = when.get("type") if isinstance(when, dict) else None
    return next((rule.name for rule in RuleSet.builtin().describe() if rule.name == kind), "backtest")
