"""Every route is closed unless it is listed here."""

import re
from contextlib import closing

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from stepwatch_server.api.app import create_app
from stepwatch_server.settings import ServerSettings
from stepwatch_server.store.database import Database
from tests.support.commands import bearer

OPEN = {
    *(f"GET {path}" for path in ("/healthz", "/readyz", "/", "/runs/x", "/compare", "/alerts", "/rules")),
    *(f"GET {path}" for path in ("/settings", "/static/x", "/static/swagger/x", "/static/plotly.min.js")),
    *(f"GET {path}" for path in ("/stepwatch-x/x", "/stepwatch-x/x/runs/x")),
    *(f"{method} /api/v1/session" for method in ("GET", "POST", "DELETE")),
}
INGEST = {
    "PUT /api/v1/runs/x",
    *(f"POST /api/v1/runs/x/{end}" for end in ("points", "media", "heartbeat", "events", "recoveries")),
}
OPERATOR = {
    *(
        f"POST /api/v1/incidents/x/{answer}"
        for answer in ("acknowledge", "verdict", "close", "rollback", "tunings")
    ),
    *(f"POST /api/v1/runs/x/{end}" for end in ("events", "requests")),
    *(f"POST /api/v1/{path}" for path in ("pages/dismiss", "silences", "views", "rules/backtest")),
    *(f"DELETE /api/v1/{path}/x" for path in ("silences", "views")),
    *(f"{method} /api/v1/runs/x/events/x" for method in ("PATCH", "DELETE")),
}
SCOPES = [None, "ingest", "read", "operator", "admin"]


@pytest.fixture(scope="module")
def routes(tmp_path_factory):
    """Each method and path that the app serves, in or out of its OpenAPI spec."""
    with closing(Database(str(tmp_path_factory.mktemp("routes") / "stepwatch.db"))) as db:
        app = create_app(ServerSettings(), db)
    found = set()
    for route in iter_route_contexts(app.routes):
        methods = route.methods
        path = re.sub(r"\{[^}]+\}", "x", route.path if methods else f"{route.path}/x")
        found |= {(method, path) for method in methods or ["GET"]}
    return sorted(found)


def scopes_allowed(method, path):
    request = f"{method.replace('HEAD', 'GET')} {path}"
    if request in OPEN:
        return set(SCOPES)
    if request == "GET /api/v1/runs/x/checkpoints":
        return set(SCOPES) - {None}
    operator = {"operator"} if request in OPERATOR else set()
    if request in INGEST or "/mlflow" in path or path.startswith(("/graphql", "/files/")):
        return {"ingest", "admin", *operator}
    return {"read", "operator", "admin"} if request.startswith("GET ") else {"admin", *operator}


def test_the_walk_finds_the_routes(routes):
    expected = {
        "/api/v1/events",
        "/api/2.0/mlflow/runs/log-batch",
        "/files/x/x/tables/x",
        "/metrics",
        "/openapi.json",
        "/api/v1/channels",
    }
    assert expected <= {path for _, path in routes}
    assert {f"{method} {path}" for method, path in routes} >= OPEN | INGEST | OPERATOR


@pytest.mark.parametrize("scope", SCOPES)
def test_each_route_admits_only_its_scopes(guarded, routes, scope):
    headers = bearer(guarded.tokens[scope]) if scope else {}
    wrong = []
    with httpx.Client(base_url=guarded.url, headers=headers, timeout=60) as client:
        for method, path in routes:
            with client.stream(method, path) as reply:
                refusal = reply.status_code if reply.status_code in (401, 403) else None
            if refusal != (None if scope in scopes_allowed(method, path) else 403 if scope else 401):
                wrong.append(f"{method} {path}: {reply.status_code}")
    assert wrong == []


@pytest.mark.parametrize(
    "path",
    ["/static/..%2Fapi%2Fv1%2Fruns", "/static/%2e%2e/pyproject.toml", "//api/v1/runs", "/api/v1/runs%0A"],
)
def test_an_odd_path_does_not_get_past_the_guard(guarded, path):
    assert httpx.get(guarded.url + path).status_code in (401, 404)
