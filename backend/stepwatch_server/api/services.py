"""The long-lived objects that routes work with."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from stepwatch_server.alerts.rulebook import RuleBook
from stepwatch_server.api.stream import EventHub
from stepwatch_server.ingest.service import Ingest
from stepwatch_server.ingest.wandb.inbox import Inbox
from stepwatch_server.settings import ServerSettings
from stepwatch_server.store.database import Database
from stepwatch_server.store.table.indexer import Indexer


@dataclass(frozen=True)
class Services:
    settings: ServerSettings
    db: Database
    rulebook: RuleBook
    ingest: Ingest
    hub: EventHub
    indexer: Indexer
    wandb: Inbox


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


App = Annotated[Services, Depends(_services)]
