"""What a run can be sorted, filtered and grouped by, as SQL."""

from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import ColumnElement, Table, case, func, select

from stepwatch_server.errors import InvalidInput
from stepwatch_server.store.schema.alerts import alerts
from stepwatch_server.store.schema.runs import runs
from stepwatch_server.store.schema.table import config_values, summaries

# "unjudged" is a run with no alert that no rule can judge. The API gives it as `ok`, with `judged` false.
Standing = Literal["critical", "warning", "unjudged", "ok"]
Kind = Literal["config", "metric", "min", "max"]
KINDS: tuple[Kind, ...] = get_args(Kind)


def _firing(severity: str) -> ColumnElement[bool]:
    firing = select(alerts.c.run_pk).where(alerts.c.resolved_at.is_(None), alerts.c.severity == severity)
    return runs.c.pk.in_(firing)


HEALTH_RANK = case((_firing("critical"), 0), (_firing("warning"), 1), else_=2)
STANDING: ColumnElement[str] = case(
    (_firing("critical"), "critical"),
    (_firing("warning"), "warning"),
    (runs.c.judged, "ok"),
    else_="unjudged",
)
# A run's own fields, as against its config and its metrics.
OWN: dict[str, ColumnElement[Any]] = {
    **{name: runs.c[name] for name in ("id", "name", "project", "owner", "status")},
    **{name: runs.c[name] for name in ("step", "created", "last_seen")},
    "group": runs.c.group_name,
    "health": STANDING,
}


class Field(NamedTuple):
    """`config:optim.lr`; a metric's last value, `metric:reward`; `min:loss`; or `max:reward`."""

    kind: Kind
    name: str

    @classmethod
    def parse(cls, text: str) -> "Field | None":
        prefix, _, name = text.partition(":")
        return next((cls(kind, name) for kind in KINDS if kind == prefix and name), None)

    @classmethod
    def required(cls, text: str, parameter: str, *others: str) -> "Field":
        if field := cls.parse(text):
            return field
        forms = ", ".join([*others, "config:KEY", "metric:NAME", "min:NAME"])
        raise InvalidInput(f"{parameter}: {text[:80]!r} is none of {forms} and max:NAME")

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}"

    @property
    def table(self) -> Table:
        return config_values if self.kind == "config" else summaries

    @property
    def number(self) -> ColumnElement[Any]:
        """Null where the value is not a finite number."""
        return self.table.c[{"min": "least", "max": "greatest"}.get(self.kind, "number")]

    @property
    def text(self) -> ColumnElement[Any]:
        """A config value as it was written, or the name of a last value that is not finite."""
        return self.table.c.text if self.kind in ("config", "metric") else func.nullif("", "")


def own_or_indexed(text: str, parameter: str) -> Field | str:
    """A name in `OWN` stays as it is."""
    return text if text in OWN else Field.required(text, parameter, *OWN)
