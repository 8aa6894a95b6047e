"""Sending a claimed channel its next message, and deciding when it may be sent another."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import httpx
import msgspec
from msgspec.structs import replace

from stepwatch_server.alerts import posting, wording
from stepwatch_server.alerts.kinds import KINDS, Body
from stepwatch_server.alerts.posting import PostResult
from stepwatch_server.detect.main_metric import main_metric
from stepwatch_server.errors import StepwatchError
from stepwatch_server.store import runs, series
from stepwatch_server.store.channels import Channel
from stepwatch_server.store.database import Database
from stepwatch_server.store.media import contrast
from stepwatch_server.store.outbox import PAGES, Claim, DeliveryOutcome, Finish, Greeting, Notice
from stepwatch_server.store.table import summaries

log = logging.getLogger(__name__)

T = TypeVar("T")

INTERVAL = 1.0  # Slack's limit for one webhook
MAX_DIGEST = 100
MAX_BACKOFF = 30.0

_MIN_DIGEST = 6
_AFTER_DIGEST = 5.0  # lets the rest of a storm gather
_SET_ASIDE_FOR = 300.0
_SPARKLINE_POINTS = 200
_LOOKUP_TIMEOUT = 0.5


class Deliverer:
    def __init__(self, db: Database, client: httpx.AsyncClient, link_base: str) -> None:
        self._db = db
        self._client = client
        self._base = link_base

    async def deliver(self, claim: Claim) -> DeliveryOutcome:
        first_key, first = next(iter(claim.notices.items()))
        if isinstance(first, Greeting):
            result = await self.announce(
                claim.channel, wording.Announcement(first.id, "test", wording.GREETING)
            )
            # Someone is waiting for a test's result, and would not expect the message an hour later.
            now = time.time()
            free_at = now + max(INTERVAL, result.retry_after or 0)
            return DeliveryOutcome(now, result.ok, result.detail, [first_key], free_at)
        if isinstance(first, Finish):
            finishes = {key: one for key, one in claim.notices.items() if isinstance(one, Finish)}
            told = list(finishes.values())
            told = await _if_quick(lambda: self._with_main_metrics(told)) or told
            result = await self._send(claim.channel, KINDS[claim.channel.kind].finished(told, self._base))
            return _outcome(claim.channel, finishes, result)
        notices = _next_message(claim)
        result = await self._send(claim.channel, await self._compose(claim.channel, list(notices.values())))
        return _outcome(claim.channel, notices, result)

    async def announce(self, channel: Channel, news: wording.Announcement) -> PostResult:
        return await self._send(channel, KINDS[channel.kind].announcement(news, self._base))

    async def _compose(self, channel: Channel, notices: list[Notice]) -> Body:
        kind = KINDS[channel.kind]
        is_drawn = kind.DRAWS_SPARKLINES and len(notices) == 1
        sparkline = await _if_quick(lambda: self._sparkline(notices[0])) if is_drawn else None
        if channel.include_samples and len(notices) == 1 and notices[0].event != "resolved":
            notices = [await _if_quick(lambda: self._with_quotes(notices[0])) or notices[0]]
        dated = [replace(notice, delay=time.time() - notice.time) for notice in notices]
        return kind.compose(dated, self._base, sparkline)

    def _with_quotes(self, notice: Notice) -> Notice:
        with self._db.read() as reader:
            found = contrast.around(reader, runs.get(reader, notice.run), notice.onset_step)
        return replace(notice, quotes=wording.quotes(found) if found else [])

    def _with_main_metrics(self, finishes: list[Finish]) -> list[Finish]:
        told = []
        with self._db.read() as reader:
            for finish in finishes:
                run = runs.get(reader, finish.run)
                by_metric = summaries.current(reader, [run.pk])[run.pk]
                name = main_metric(sorted(by_metric), runs.details(reader, run).roles)
                told.append(replace(finish, main_metric=(name, by_metric[name].last) if name else None))
        return told

    def _sparkline(self, notice: Notice) -> wording.TextSparkline | None:
        leading = notice.findings[0]
        if leading.metric is None or notice.ending in ("restarted", "withdrawn"):
            return None
        first, last = wording.window(notice)
        selection = series.Selection(from_step=first, to_step=last, rank=leading.rank)
        with self._db.read() as reader:
            run = runs.get(reader, notice.run)
            [found] = series.query(reader, run, [leading.metric], selection, max_points=_SPARKLINE_POINTS)
        return wording.sparkline(leading.metric, found.points.steps.tolist(), found.points.values.tolist())

    async def _send(self, channel: Channel, body: Body) -> PostResult:
        result = await self._post(channel, body)
        if result.blames_content and (simpler := KINDS[channel.kind].simplified(body)):
            await asyncio.sleep(INTERVAL)
            result = await self._post(channel, simpler)
        return result

    async def _post(self, channel: Channel, body: Body) -> PostResult:
        content = msgspec.json.encode(body)
        headers = KINDS[channel.kind].headers(channel.secret, body, content)
        return await posting.post(self._client, channel.url, content, headers)


async def _if_quick(look_up: Callable[[], T]) -> T | None:
    """What only adorns a message must neither delay it nor lose it."""
    try:
        return await asyncio.wait_for(asyncio.to_thread(look_up), _LOOKUP_TIMEOUT)
    except (StepwatchError, asyncio.TimeoutError):
        return None
    except Exception:
        log.exception("cannot read a run's values; the message goes without")
        return None


def _next_message(claim: Claim) -> dict[int, Notice]:
    """The first notice or, if many wait, a digest. One that has been refused goes alone."""
    waiting = [(key, notice) for key, notice in claim.notices.items() if isinstance(notice, Notice)]
    untried = list(itertools.takewhile(lambda item: item[0] not in claim.refused, waiting))
    return dict(untried if len(untried) >= _MIN_DIGEST else waiting[:1])


def _outcome(channel: Channel, notices: Mapping[int, Notice | Finish], result: PostResult) -> DeliveryOutcome:
    """Nothing that the channel has not accepted is dropped, but for lesser news that it cannot stomach."""
    now, keys = time.time(), list(notices)
    first = notices[keys[0]]
    is_digest = isinstance(first, Notice) and len(keys) > 1
    if result.ok:
        return DeliveryOutcome(
            now, True, result.detail, keys, now + (_AFTER_DIGEST if is_digest else INTERVAL)
        )
    kept = DeliveryOutcome(now, False, f"{result.detail}; will try again", [], now + INTERVAL)
    if result.blames_content:
        if is_digest:
            return kept._replace(set_aside=keys, retry_at=now)
        if isinstance(first, Notice) and first.event in PAGES:
            return kept._replace(set_aside=keys, retry_at=now + _SET_ASIDE_FOR)
        return kept._replace(detail=result.detail, done=keys)
    if result.retry_after is not None:
        return kept._replace(free_at=now + max(INTERVAL, result.retry_after))
    backoff = min(INTERVAL * 2 ** min(channel.failed_tries, 10), MAX_BACKOFF)
    return kept._replace(free_at=now + backoff, failed_tries=channel.failed_tries + 1)
