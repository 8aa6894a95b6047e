"""The server, put together."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.concurrency import run_in_threadpool

from stepwatch_server.alerts.notifier import Notifier
from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.api import access, health, mlflow, openapi, pages, wandb
from stepwatch_server.api.bodies import BodyReader
from stepwatch_server.api.replies import Problem, StrictJSON, explain_failures
from stepwatch_server.api.routes import (
    alerts,
    annotations,
    backtests,
    changes,
    channels,
    export,
    media,
    metrics,
    points,
    recoveries,
    rules,
    runs,
    series,
    silences,
    table,
    timeline,
    views,
)
from stepwatch_server.api.services import Services
from stepwatch_server.api.shortcut import Shortcut
from stepwatch_server.api.stream import EventHub
from stepwatch_server.ingest.service import Ingest
from stepwatch_server.ingest.siblings import SiblingWatch
from stepwatch_server.ingest.wandb.inbox import Inbox
from stepwatch_server.periodic import Periodic
from stepwatch_server.settings import ServerSettings
from stepwatch_server.store.backfill_means import MeansBackfill
from stepwatch_server.store.database import Database
from stepwatch_server.store.retention import Retention
from stepwatch_server.store.table.indexer import Indexer

# Routes are tried in order, so the busiest come first.
_ROUTES = (
    *(points, media, series, runs, table, metrics, timeline, annotations, export, changes, views),
    *(alerts, silences, rules, backtests, channels, recoveries),
)


def create_app(settings: ServerSettings, db: Database) -> FastAPI:
    """The caller closes `db` once the app has shut down."""
    rulebook = RuleBook(settings.rules)
    ingest = Ingest(db, rulebook, settings.lost_after)
    services = Services(settings, db, rulebook, ingest, EventHub(), Indexer(db), Inbox(db, ingest))
    notifier = Notifier(db, settings)
    background: list[Notifier | Ingest | Periodic] = [
        notifier,
        ingest,
        services.indexer,
        services.wandb,
        SiblingWatch(db, rulebook, services.indexer),
        *_chores(settings, db),
    ]
    db.changes.listen(services.hub.publish)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        workers = ExitStack()
        try:
            for worker in background:
                worker.start()
                workers.callback(worker.stop)
            yield
        finally:
            await run_in_threadpool(workers.close)

    app = FastAPI(
        title="Stepwatch",
        version=version("stepwatch"),
        summary="Stream training metrics in; read series and alerts out.",
        # Relative, so that the docs work under a proxy's path prefix.
        servers=[{"url": "."}],
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        default_response_class=StrictJSON,
        responses={"4XX": {"model": Problem}, 503: {"model": Problem}},
        lifespan=lifespan,
    )
    app.state.services = services
    for module in _ROUTES:
        app.include_router(module.router, prefix="/api/v1")
    health.install(app, db, notifier)
    mlflow.install(app)
    wandb.install(app)
    openapi.install(app)
    pages.install(app)
    explain_failures(app)
    app.add_middleware(Shortcut, services=services)
    app.add_middleware(BodyReader)
    access.install(app, settings, db)
    return app


def _chores(settings: ServerSettings, db: Database) -> list[Periodic]:
    chores: list[Periodic] = [MeansBackfill(db)]
    if settings.heartbeat_url:
        url = settings.heartbeat_url.get_secret_value().strip()
        chores.append(health.Heartbeat(db, url, settings.heartbeat_interval))
    if settings.retention_days:
        chores.append(Retention(db, settings.retention_days))
    return chores
