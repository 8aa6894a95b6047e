"""Sending a claimed channel its next message, and deciding when it may be sent another."""

import asyncio
import itertools
import logging
import time
from collections.abc import Sequence
from typing import Any

import httpx
import msgspec

from stepwatch_server.alerts import posting, slack, webhook, wording
from stepwatch_server.alerts.posting import Answer
from stepwatch_server.errors import StepwatchError
from stepwatch_server.store import runs, series
from stepwatch_server.store.channels import Channel
from stepwatch_server.store.database import Database
from stepwatch_server.store.outbox import Claim, Greeting, Notice, Outcome

log = logging.getLogger(__name__)

INTERVAL = 1.0  # Slack's limit for one webhook
MAX_DIGEST = 100

_MIN_DIGEST = 6
_AFTER_DIGEST = 5.0  # lets the rest of a storm gather
_MAX_BACKOFF = 30.0
_SPARKLINE_POINTS = 200
_SPARKLINE_TIMEOUT = 0.5


class Courier:
    def __init__(self, db: Database, client: httpx.AsyncClient, link_base: str) -> None:
        self._db = db
        self._client = client
        self._base = link_base

    async def deliver(self, claim: Claim) -> Outcome:
        channel = claim.channel
        oldest = next(iter(claim.notices.values()))
        waiting = itertools.takewhile(lambda notice: isinstance(notice, Notice), claim.notices.values())
        notices = [notice for notice in waiting if isinstance(notice, Notice)]
        is_digest = len(notices) >= _MIN_DIGEST
        notices = notices if is_digest else notices[:1]

        if isinstance(oldest, Greeting):
            body = slack.greeting(self._base) if channel.kind == "slack" else webhook.greeting(oldest)
        else:
            body = await self._compose(channel, notices)
        answer = await self._send(channel, body)

        # Someone is waiting for a test's result, and would not expect the message an hour later.
        again = answer.may_pass and not isinstance(oldest, Greeting)
        pause = _AFTER_DIGEST if is_digest and answer.ok else INTERVAL
        if answer.may_pass and answer.retry_after is not None:
            pause = max(INTERVAL, answer.retry_after)
        elif again:
            pause = min(INTERVAL * 2 ** min(channel.failed_tries, 10), _MAX_BACKOFF)
        done = [] if again else list(claim.notices)[: max(1, len(notices))]
        detail = f"{answer.detail}; will try again" if again else answer.detail
        now = time.time()
        return Outcome(now, answer.ok, detail, done, now + pause)

    async def _compose(self, channel: Channel, notices: Sequence[Notice]) -> dict[str, Any]:
        if channel.kind == "webhook":
            return webhook.message(notices, self._base)
        if len(notices) > 1:
            return slack.digest(notices, self._base)
        try:
            drawing = asyncio.to_thread(self._sparkline, notices[0])
            sparkline = await asyncio.wait_for(drawing, _SPARKLINE_TIMEOUT)
        except (StepwatchError, asyncio.TimeoutError):
            sparkline = None
        except Exception:
            log.exception("cannot draw a sparkline for run %s; the message goes without", notices[0].run)
            sparkline = None
        return slack.message(notices[0], self._base, sparkline)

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

    async def _send(self, channel: Channel, body: dict[str, Any]) -> Answer:
        answer = await self._post(channel, body)
        if channel.kind == "slack" and answer.status == 400:
            # Slack may dislike something in the blocks. A plain page is better than none.
            await asyncio.sleep(INTERVAL)
            answer = await self._post(channel, slack.without_blocks(body))
        return answer

    async def _post(self, channel: Channel, body: dict[str, Any]) -> Answer:
        content = msgspec.json.encode(body)
        headers = {}
        if channel.kind == "webhook" and channel.secret:
            headers = webhook.signature_headers(channel.secret, body["id"], content, time.time())
        return await posting.post(self._client, channel.url, content, headers)
