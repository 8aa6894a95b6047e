"""What a run's metrics mean: their roles, the rules that watch them, and a glance at the key ones."""

from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from stepwatch_server.api.fields import Number, RunId
from stepwatch_server.api.replies import StrictJSON, TrustedJSON, strict_numbers
from stepwatch_server.api.services import App
from stepwatch_server.detect import roles
from stepwatch_server.detect.profile import Profile
from stepwatch_server.ingest import watchers
from stepwatch_server.store import runs, series
from stepwatch_server.store.points import catalog, means
from stepwatch_server.store.points.columns import Points
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader

router = APIRouter(tags=["Metrics"])

_SPARKLINE_POINTS = 100
# A sparkline each, for the first role of the row that the run has.
_KEY_ROLES = (
    ("reward", "reward_after_shaping", "reward_before_shaping", "eval_reward"),
    ("loss", "critic_loss", "policy_loss"),
    ("reference_kl", "update_kl", "q_mean"),
    ("grad_norm",),
)


class Metric(BaseModel):
    name: str
    role: str | None
    ranks: list[int]


class Metrics(BaseModel):
    metrics: list[Metric]


class Roles(BaseModel):
    roles: dict[str, str]


class RuleLine(BaseModel):
    metric: str
    value: Number
    label: str


class WatcherReply(BaseModel):
    rule: str
    description: str
    state: str
    metrics: list[str]
    missing: list[str]
    thresholds: list[RuleLine]
    hint: str | None = Field(description="What to log, if inputs are missing")


class Watchers(BaseModel):
    watchers: list[WatcherReply]
    profile: Profile = Field(description="The kind of run. A tag such as `profile=supervised` overrides it")


class Stroke(BaseModel):
    steps: list[int]
    values: list[Number]


class Sparkline(Stroke):
    role: str | None
    metric: str
    means: Stroke | None = Field(description="Bucket means, if the points are thinned to extremes")


class Sparklines(BaseModel):
    sparklines: dict[str, list[Sparkline]]


@router.get("/roles")
def list_roles() -> Roles:
    """Every role, with its label."""
    return Roles(roles=roles.ROLES)


@router.get("/runs/{run_id}/metrics", response_model=Metrics)
def list_metrics(run_id: RunId, app: App) -> Response:
    with app.db.read() as reader:
        run = runs.get(reader, run_id)
        entries = catalog.by_name(catalog.of_run(reader, run))
        role_of = roles.assign(list(entries), runs.details(reader, run).roles)
    metrics = [
        {"name": name, "role": role_of.get(name), "ranks": sorted({entry.key.rank for entry in own})}
        for name, own in entries.items()
    ]
    return TrustedJSON({"metrics": metrics})


@router.get("/runs/{run_id}/watchers", response_model=Watchers)
def list_watchers(run_id: RunId, app: App) -> Response:
    """Each rule's state on this run: watching, pending, firing, missing_inputs, off or error."""
    with app.db.read() as reader:
        run = runs.get(reader, run_id)
        found, profile = watchers.of_run(reader, run, app.rulebook.current(reader))
    return StrictJSON({"watchers": msgspec.to_builtins(found), "profile": profile})


@router.get("/sparklines", response_model=Sparklines)
def get_sparklines(ids: Annotated[list[RunId], Query(alias="run", max_length=50)], app: App) -> Response:
    """A few points of each run's key metrics. Unknown runs are left out."""
    with app.db.read() as reader:
        found = {item.run.id: _sparklines(reader, item.run) for item in runs.listed(reader, ids=ids)}
    return TrustedJSON({"sparklines": found})


def _sparklines(reader: Reader, run: Run) -> list[dict[str, Any]]:
    names = list(catalog.by_name(catalog.leading(reader, run)))
    role_of = roles.assign(names, runs.details(reader, run).roles)
    first_with = {role_of[name]: name for name in reversed(names) if name in role_of}
    key = [next((first_with[role] for role in row if role in first_with), None) for row in _KEY_ROLES]
    shown = [name for name in key if name] or names[: len(_KEY_ROLES)]
    return [
        {
            "role": role_of.get(one.metric),
            "metric": one.metric,
            **_stroke(one.points),
            "means": _stroke(means.as_points(one.means)) if one.bucket_width else None,
        }
        for one in series.query(reader, run, shown, max_points=_SPARKLINE_POINTS, stat="both")
    ]


def _stroke(points: Points) -> dict[str, Any]:
    return {"steps": points.steps.tolist(), "values": strict_numbers(points.values)}
