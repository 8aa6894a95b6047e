"""Rules: listing, saving and tuning them."""

import time
from collections import Counter
from typing import Annotated, Any, Literal, get_args

import msgspec
from fastapi import APIRouter
from fastapi import Body as WholeBody
from pydantic import BaseModel, Field

from stepwatch_server.alerts import lifecycle
from stepwatch_server.alerts.rulebook import ANY_OTHER_RUN
from stepwatch_server.api.access import Caller
from stepwatch_server.api.fields import Name, Tree
from stepwatch_server.api.services import App, Services
from stepwatch_server.ingest.replay import context_of
from stepwatch_server.store import alerts, inbox, runs
from stepwatch_server.store.incidents import Verdict
from stepwatch_server.store.transaction import Reader, Transaction

router = APIRouter(tags=["Rules"])

_EXAMPLES = [{"enabled": False}]


class TrackRecord(BaseModel):
    """The stored incidents in which a rule warned or paged, and the verdicts on them."""

    incidents: int
    real: int
    false_alarm: int
    expected: int


class TuningReply(BaseModel):
    key: str = Field(description="Stands for its scope; `all` if it has none")
    origin: Literal["file", "api"]
    definition: dict[str, Any] = Field(description="As it was given")
    enabled: bool = Field(description="In its scope, where no narrower tuning applies")


class RuleReply(BaseModel):
    name: str
    origin: Literal["builtin", "file", "api"] = Field(description="Of its latest definition")
    builtin: bool
    description: str
    enabled: bool = Field(description="For the runs that the definition's scope covers")
    enabled_elsewhere: bool = Field(description="For the runs that no scope covers")
    definition: dict[str, Any] = Field(description="With the tunings for all runs, and the latest other one")
    tunings: list[TuningReply]
    saved: dict[str, Any] | None = Field(description="What was last saved through the API")
    error: str | None = Field(description="Why what was saved no longer applies")
    defaults: dict[str, Any] = Field(description="A built-in rule's settings, where nothing saved tunes them")
    record: TrackRecord


class RuleList(BaseModel):
    rules: list[RuleReply]


def _describe(app: Services, reader: Reader) -> dict[str, RuleReply]:
    edition, records = app.rulebook.edition(reader), inbox.records(reader)
    unusable = {"origin": "api", "builtin": False, "description": "", "enabled": False}
    fields: dict[str, dict[str, Any]] = {
        rule.name: msgspec.to_builtins(rule) for rule in edition.rules.describe()
    }
    for name in edition.errors:
        fields.setdefault(
            name, {**unusable, "name": name, "definition": edition.saved[name][-1], "tunings": []}
        )
    described = {}
    for name, rest in fields.items():
        elsewhere = edition.rules.rule_for(name, ANY_OTHER_RUN)
        described[name] = RuleReply(
            enabled_elsewhere=elsewhere is not None and elsewhere.enabled,
            saved=edition.saved[name][-1] if name in edition.saved else None,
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


def _record(verdicts: Counter[Verdict | None]) -> TrackRecord:
    given = {verdict: verdicts[verdict] for verdict in get_args(Verdict)}
    return TrackRecord(incidents=verdicts.total(), **given)


@router.get("/rules")
def list_rules(app: App) -> RuleList:
    with app.db.read() as reader:
        return RuleList(rules=list(_describe(app, reader).values()))


@router.put("/rules/{name}")
def save_rule(
    name: Name, definition: Annotated[Tree, WholeBody(examples=_EXAMPLES)], app: App, caller: Caller
) -> RuleReply:
    """The body is the definition, as in a rules file. Under a built-in rule's name, it tunes that rule.

    A tuning replaces only the one that was saved for the same scope.
    """

    def save(tx: Transaction) -> RuleReply:
        app.rulebook.save(tx, name, definition, caller.name, time.time())
        _withdraw_where_off(app, tx, name)
        return _describe(app, tx)[name]

    return app.db.write(save)


@router.delete("/rules/{name}", status_code=204)
def delete_rule(name: Name, app: App, caller: Caller, tuning: Name | None = None) -> None:
    """A rule that is built in or in the rules file goes back to how it is defined there.

    With the key of a `tuning`, only that one goes.
    """

    def remove(tx: Transaction) -> None:
        if tuning:
            app.rulebook.remove_tuning(tx, name, tuning, caller.name, time.time())
        else:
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
