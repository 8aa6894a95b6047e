"""Finding runs by equality, which is how frameworks look for the run to resume."""

import re
from typing import Any

from pydantic import BaseModel, Field

from stepwatch_server.api.mlflow import translation
from stepwatch_server.api.mlflow.protocol import new_router
from stepwatch_server.api.services import App
from stepwatch_server.errors import InvalidInput
from stepwatch_server.store import runs

router = new_router()

_CLAUSE = re.compile(
    r"""\s*(?:(?P<kind>tag|param|attribute)s?\.)?(?P<key>`[^`]+`|"[^"]+"|[\w./-]+)"""
    r"""\s*=\s*(?P<value>'[^']*'|"[^"]*")\s*(?:and\s|$)""",
    re.IGNORECASE,
)
_NEWEST_FIRST = re.compile(r"(attributes?\.)?start_time\s+desc", re.IGNORECASE)


class RunSearch(BaseModel):
    experiment_ids: list[str] = []
    filter: str = Field(default="", max_length=6000)
    order_by: list[str] = []
    max_results: int = Field(default=1000, ge=1)
    page_token: str = Field(default="", pattern=r"^[0-9]{0,9}$")


@router.post("/mlflow/runs/search")
def search_runs(body: RunSearch, app: App) -> Any:
    """Newest first, without metrics."""
    if not all(_NEWEST_FIRST.fullmatch(order.strip()) for order in body.order_by):
        raise InvalidInput("order_by: Stepwatch supports only 'start_time DESC'")
    wanted = _clauses(body.filter.strip())
    with app.db.read() as reader:
        own = [item.run for item in runs.listed(reader) if item.run.source == "mlflow"]
        candidates = [(run, runs.details(reader, run)) for run in own]
    matches = []
    for run, details in sorted(candidates, key=lambda candidate: -candidate[0].created):
        fields: dict[str, dict[str, Any]] = {
            "attribute": translation.info_of(run, details),
            "param": translation.params_of(details),
            "tag": translation.tags_of(run, details),
        }
        in_experiment = fields["attribute"]["experiment_id"] in body.experiment_ids
        if in_experiment and all(fields[kind].get(key) == value for kind, key, value in wanted):
            matches.append((run, details))
    start = int(body.page_token or 0)
    end = start + body.max_results
    more = {"next_page_token": str(end)} if end < len(matches) else {}
    return {"runs": [translation.run_of(*match) for match in matches[start:end]], **more}


def _clauses(text: str) -> list[tuple[str, str, str]]:
    clauses = []
    while text:
        if not (clause := _CLAUSE.match(text)):
            raise InvalidInput(
                "filter: Stepwatch supports only equality on tags, params and attributes, joined by AND, "
                "as in tags.team = 'rl' AND run_name = 'exp-42'"
            )
        kind = (clause["kind"] or "attribute").lower()
        clauses.append((kind, clause["key"].strip('`"'), clause["value"][1:-1]))
        text = text[clause.end() :]
    return clauses
