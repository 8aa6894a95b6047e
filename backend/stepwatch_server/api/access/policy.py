"""The scope that a request needs, from its method and path alone."""

import re

from stepwatch_server.store.tokens import Scope

PROBES = ("/healthz", "/readyz")
SESSION = "/api/v1/session"
EVENT_STREAM = "/api/v1/events"

# The dashboard's files hold no data, and must load for anyone to sign in.
_SHELL = re.compile(
    r"/|/runs/[^/]+|/compare|/alerts|/rules|/settings|/favicon\.ico|/static/.+"
    r"|/stepwatch-[^/]+/[^/]+(/runs/[^/]+)?"  # the links that W&B's client prints
)
_INGEST = re.compile(r"POST /api/v1/runs/[^/]+/(points|heartbeat|recoveries|media)|PUT /api/v1/runs/[^/]+")
_OPERATOR = re.compile(
    r"POST /api/v1/(incidents/[^/]+/[^/]+|pages/dismiss|silences|views|runs/[^/]+/requests|rules/backtest)"
    r"|DELETE /api/v1/(silences|views)/[^/]+"
    r"|(PATCH|DELETE) /api/v1/runs/[^/]+/events/.+"
)
_ANNOTATE = re.compile(r"POST /api/v1/runs/[^/]+/events")
_RESUME = re.compile(r"(GET|HEAD) /api/v1/runs/[^/]+/checkpoints")
# There is no such route. W&B's client keeps sending its telemetry here unless it is told so.
_WANDB_TELEMETRY = "/sdk/otel/"
_MLFLOW = re.compile(r"/api/\d\.0/mlflow(-artifacts)?/")


def is_read(method: str) -> bool:
    return method in ("GET", "HEAD")


def is_shell(method: str, path: str) -> bool:
    return is_read(method) and _SHELL.fullmatch(path) is not None


def is_mlflow(path: str) -> bool:
    return _MLFLOW.match(path) is not None


def is_wandb(path: str) -> bool:
    return path == "/graphql" or path.startswith("/files/")


def scopes_allowed(method: str, path: str) -> tuple[Scope, ...] | None:
    """The least first. None for the routes that are open to anyone; the probes never get this far."""
    request = f"{method} {path}"
    if _ANNOTATE.fullmatch(request):
        return "ingest", "operator", "admin"
    if _RESUME.fullmatch(request):
        return "ingest", "read", "operator", "admin"
    if _INGEST.fullmatch(request) or is_mlflow(path) or is_wandb(path):
        return "ingest", "admin"
    if path == SESSION or is_shell(method, path) or path.startswith(_WANDB_TELEMETRY):
        return None
    if is_read(method):
        return "read", "operator", "admin"
    return ("operator", "admin") if _OPERATOR.fullmatch(request) else ("admin",)
