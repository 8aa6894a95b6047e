"""Rules: listing, saving and tuning them, and trying one on stored runs."""

import time
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from fastapi import Body as WholeBody
from pydantic import BaseModel, Field

from stepwatch_server.alerts.rulebook import Edition
from stepwatch_server.api.access import Caller
from stepwatch_server.api.fields import Body, Name, RunId, Tree
from stepwatch_server.api.routes.incident_replies import FindingReply
from stepwatch_server.api.services import App
from stepwatch_server.detect.rules import RuleSet
from stepwatch_server.ingest.replay import replay
from stepwatch_server.store import runs
from stepwatch_server.store.transaction import Transaction

router = APIRouter(tags=["Rules"])

MAX_BACKTEST_RUNS = 100

_EXAMPLES = [{"enabled": False}]


class RuleReply(BaseModel):
    name: str
    origin: Literal["builtin", "file", "api"] = Field(description="Of its latest definition")
    builtin: bool
    description: str
    enabled: bool
    definition: dict[str, Any] = Field(description="With every tuning applied")
    saved: dict[str, Any] | None = Field(description="What was saved through the API")
    error: str | None = Field(description="Why what was saved no longer applies")


class RuleList(BaseModel):
    rules: list[RuleReply]


class Backtest(Body):
    name: Name | None = Field(None, description="The name it would be saved under; needed to try a tuning")
    rule: Tree = Field(description="The definition, as in a rules file")
    runs: list[RunId] = Field(min_length=1, max_length=MAX_BACKTEST_RUNS)


class BacktestResult(BaseModel):
    run: str
    alerts: list[FindingReply]


class BacktestResults(BaseModel):
    results: list[BacktestResult]


def _describe(edition: Edition) -> dict[str, RuleReply]:
    unusable = {"origin": "api", "builtin": False, "description": "", "enabled": False}
    fields: dict[str, dict[str, Any]] = {
        rule.name: {name: getattr(rule, name) for name in (*unusable, "definition")}
        for rule in edition.rules.describe()
    }
    for name in edition.errors:
        fields.setdefault(name, {**unusable, "definition": edition.saved[name]})
    return {
        name: RuleReply(name=name, saved=edition.saved.get(name), error=edition.errors.get(name), **rest)
        for name, rest in fields.items()
    }


@router.get("/rules")
def list_rules(app: App) -> RuleList:
    with app.db.read() as reader:
        return RuleList(rules=list(_describe(app.rulebook.edition(reader)).values()))


@router.put("/rules/{name}")
def save_rule(
    name: Name, definition: Annotated[Tree, WholeBody(examples=_EXAMPLES)], app: App, caller: Caller
) -> RuleReply:
    """The body is the definition, as in a rules file. Under a built-in rule's name, it tunes that rule."""

    def save(tx: Transaction) -> Edition:
        app.rulebook.save(tx, name, definition, caller.name, time.time())
        return app.rulebook.edition(tx)

    return _describe(app.db.write(save))[name]


@router.delete("/rules/{name}", status_code=204)
def delete_rule(name: Name, app: App) -> None:
    """A rule that is built in or in the rules file goes back to how it is defined there."""
    app.db.write(lambda tx: app.rulebook.remove(tx, name))


@router.post("/rules/backtest")
def backtest(body: Backtest, app: App) -> BacktestResults:
    """The alerts that a rule would have raised on stored runs. Nothing is saved, and nobody is paged."""
    rules = app.rulebook.trial(body.name or _implied_name(body.rule), body.rule)
    with app.db.read() as reader:
        for run_id in body.runs:
            runs.get(reader, run_id)
    results = []
    for run_id in dict.fromkeys(body.runs):
        with app.db.read() as reader:
            findings = replay(reader, runs.get(reader, run_id), rules).findings()
        results.append(BacktestResult(run=run_id, alerts=[FindingReply.of(found) for found in findings]))
    return BacktestResults(results=results)


def _implied_name(definition: dict[str, Any]) -> str:
    """A built-in rule's complete definition names it as its type."""
    when = definition.get("when")
    kind = when.get("type") if isinstance(when, dict) else None
    return next((rule.name for rule in RuleSet.builtin().describe() if rule.name == kind), "backtest")
