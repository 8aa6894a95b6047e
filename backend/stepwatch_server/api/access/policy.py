"""The scope that a request needs, from its method and path alone."""

import re

from stepwatch_server.store.tokens import Scope

PROBES = ("/healthz", "/readyz")
SESSION = "/api/v1/session"
EVENT_STREAM = "/api/v1/events"

# The dashboard's files hold no data, and must load for anyone to sign in.
_SHELL = re.compile(r"/|/runs/[^/]+|/compare|/alerts|/rules|/settings|/favicon\.ico|/static/.+")
_INGEST = re.compile(r"POST /api/v1/runs/[^/]+/(points|heartbeat|events)|PUT /api/v1/runs/[^/]+")
_MLFLOW = re.compile(r"/api/\d\.0/mlflow(-artifacts)?/")


def is_read(method: str) -> bool:
    return method in ("GET", "HEAD")


def is_shell(method: str, path: str) -> bool:
    return is_read(method) and _SHELL.fullmatch(path) is not None


def is_mlflow(path: str) -> bool:
    return _MLFLOW.match(path) is not None


def scope_needed(method: str, path: str) -> Scope | None:
    """None for the routes that are open to anyone. The probes are let through before this is asked."""
    if _INGEST.fullmatch(f"{method} {path}") or is_mlflow(path):
        return "ingest"
    if path == SESSION or is_shell(method, path):
        return None
    return "read" if is_read(method) else "admin"
