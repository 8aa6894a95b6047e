"""Sending a claimed channel its next message, and deciding when it may be sent another."""

import asyncio
import itertools
import logging
import time

import httpx
import msgspec
from msgspec.structs import replace

from stepwatch_server.alerts import posting, wording
from stepwatch_server.alerts.posting import Answer
from stepwatch_server.alerts.transports import TRANSPORTS, Body
from stepwatch_server.errors import StepwatchError
from stepwatch_server.store import runs, series
from stepwatch_server.store.channels import Channel
from stepwatch_server.store.database import Database
from stepwatch_server.store.outbox import PAGES, Claim, Greeting, Notice, Outcome

log = logging.getLogger(__name__)

INTERVAL = 1.0  # Slack's limit for one webhook
MAX_DIGEST = 100
MAX_BACKOFF = 30.0

_MIN_DIGEST = 6
_AFTER_DIGEST = 5.0  # lets the rest of a storm gather
_SET_ASIDE_FOR = 300.0
_SPARKLINE_POINTS = 200
_SPARKLINE_TIMEOUT = 0.5


class Deliverer:
    def __init__(self, db: Database, client: httpx.AsyncClient, link_base: str) -> None:
        self._db = db
        self._client = client
        self._base = link_base

    async def deliver(self, claim: Claim) -> Outcome:
        first_key, first = next(iter(claim.notices.items()))
        if isinstance(first, Greeting):
            answer = await self.announce(
                claim.channel, wording.Announcement(first.id, "test", wording.GREETING)
            )
            # Someone is waiting for a test's result, and would not expect the message an hour later.
            now = time.time()
            free_at = now + max(INTERVAL, answer.retry_after or 0)
            return Outcome(now, answer.ok, answer.detail, [first_key], free_at)
        notices = _next_message(claim)
        answer = await self._send(claim.channel, await self._compose(claim.channel, list(notices.values())))
        return _outcome(claim.channel, notices, answer)

    async def announce(self, channel: Channel, news: wording.Announcement) -> Answer:
        return await self._send(channel, TRANSPORTS[channel.kind].announcement(news, self._base))

    async def _compose(self, channel: Channel, notices: list[Notice]) -> Body:
        transport = TRANSPORTS[channel.kind]
        sparkline = await self._draw(notices[0]) if transport.DRAWS_SPARKLINES and len(notices) == 1 else None
        dated = [replace(notice, delay=time.time() - notice.time) for notice in notices]
        return transport.compose(dated, self._base, sparkline)

    async def _draw(self, notice: Notice) -> wording.Sparkline | None:
        try:
            return await asyncio.wait_for(asyncio.to_thread(self._sparkline, notice), _SPARKLINE_TIMEOUT)
        except (StepwatchError, asyncio.TimeoutError):
            return None
        except Exception:
            log.exception("cannot draw a sparkline for run %s; the message goes without", notice.run)
            return None

    def _sparkline(self, notice: Notice) -> wording.Sparkline | None:
        leading = notice.findings[0]
        if leading.metric is None or notice.ending in ("restarted", "withdrawn"):
            return None
        first, last = wording.window(notice)
        selection = series.Selection(from_step=first, to_step=last, rank=leading.rank)
        with self._db.read() as reader:
            run = runs.get(reader, notice.run)
            [found] = series.query(reader, run, [leading.metric], selection, max_points=_SPARKLINE_POINTS)
        return wording.sparkline(leading.metric, found.points.steps.tolist(), found.points.values.tolist())

    async def _send(self, channel: Channel, body: Body) -> Answer:
        answer = await self._post(channel, body)
        if answer.blames_content and (simpler := TRANSPORTS[channel.kind].simplified(body)):
            await asyncio.sleep(INTERVAL)
            answer = await self._post(channel, simpler)
        return answer

    async def _post(self, channel: Channel, body: Body) -> Answer:
        content = msgspec.json.encode(body)
        headers = TRANSPORTS[channel.kind].headers(channel.secret, body, content)
        return await posting.post(self._client, channel.url, content, headers)


def _next_message(claim: Claim) -> dict[int, Notice]:
    """The first notice or, if many wait, a digest. One that has been refused goes alone."""
    waiting = [(key, notice) for key, notice in claim.notices.items() if isinstance(notice, Notice)]
    untried = list(itertools.takewhile(lambda item: item[0] not in claim.refused, waiting))
    return dict(untried if len(untried) >= _MIN_DIGEST else waiting[:1])


def _outcome(channel: Channel, notices: dict[int, Notice], answer: Answer) -> Outcome:
    """Nothing that the channel has not accepted is dropped, but for lesser news that it cannot stomach."""
    now, keys = time.time(), list(notices)
    is_digest = len(keys) > 1
    if answer.ok:
        return Outcome(now, True, answer.detail, keys, now + (_AFTER_DIGEST if is_digest else INTERVAL))
    kept = Outcome(now, False, f"{answer.detail}; will try again", [], now + INTERVAL)
    if answer.blames_content:
        if is_digest:
            return kept._replace(set_aside=keys, retry_at=now)
        if notices[keys[0]].event in PAGES:
            return kept._replace(set_aside=keys, retry_at=now + _SET_ASIDE_FOR)
        return kept._replace(detail=answer.detail, done=keys)
    if answer.retry_after is not None:
        return kept._replace(free_at=now + max(INTERVAL, answer.retry_after))
    backoff = min(INTERVAL * 2 ** min(channel.failed_tries, 10), MAX_BACKOFF)
    return kept._replace(free_at=now + backoff, failed_tries=channel.failed_tries + 1)
