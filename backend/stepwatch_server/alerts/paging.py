"""Who is told what: each channel's knowledge of an incident is compared with how the incident stands."""

import math
import uuid
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from stepwatch_server.alerts import grouping
from stepwatch_server.detect.finding import SEVERITY_ORDER
from stepwatch_server.store import channels, incidents, outbox, runs, silences
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.channels import Channel
from stepwatch_server.store.database import Database
from stepwatch_server.store.incidents import Incident, Page
from stepwatch_server.store.outbox import Event, Notice
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader, Transaction

# A run fed by curl, or killed outright, never ends, and must not be the subject of reminders for ever.
_LIVE_FOR = 4 * 3600.0
_QUIET_SOURCES = ("import", "demo")
_MAX_FINDINGS = 20


class _Due(NamedTuple):
    incident: Incident
    channel: Channel
    event: Event
    alerts: list[Alert]  # the leading one first


def is_live(run: Run, now: float) -> bool:
    return not run.has_ended and not run.archived and now - run.last_seen <= _LIVE_FOR


def tell(
    tx: Transaction,
    run: Run,
    changed: Collection[Incident],
    now: float,
    *,
    only_resolutions: bool = False,
    remind_after: float = math.inf,
) -> None:
    """Put in the outbox whatever channels have yet to hear about these incidents. `run` must be locked."""
    if not changed:
        return
    for due in list(_due(tx, {run.pk: run}, changed, channels.held(tx), now, remind_after)):
        is_over = due.event == "resolved"
        if is_over or not only_resolutions:
            outbox.add(tx, due.channel, _notice(tx, run, due, now), run)
            page = None if is_over else Page(due.alerts[0].severity, now)
            incidents.set_page(tx, due.incident, due.channel.id, page)


def follow_up(db: Database, now: float, remind_after: float) -> None:
    """Tell what falls due with no new finding: a reminder, a silence that has ended, a new channel."""
    with db.read() as reader:
        if not (listening := channels.listed(reader)):
            return
        live = {run.pk: run for run in incidents.troubled_runs(reader, now - _LIVE_FOR) if is_live(run, now)}
        due = _due(reader, live, incidents.open_on(reader, live.keys()), listening, now, remind_after)
        run_ids = {live[one.incident.run_pk].id for one in due}

    for run_id in sorted(run_ids):
        # Decided again under the run's lock, since another replica may have got there first.
        def work(tx: Transaction, run_id: str = run_id) -> None:
            if (run := runs.try_lock(tx, run_id)) and is_live(run, now):
                tell(tx, run, incidents.open_on(tx, [run.pk]), now, remind_after=remind_after)

        db.write(work, run_id=run_id)


def _due(
    reader: Reader,
    runs_by_pk: dict[int, Run],
    found: Collection[Incident],
    listening: Sequence[Channel],
    now: float,
    remind_after: float,
) -> Iterator[_Due]:
    if not listening:
        return
    muted = silences.active(reader, now)
    pages = incidents.pages_of(reader, found)
    for incident in found:
        run = runs_by_pk[incident.run_pk]
        ranked = incident.ranked()
        firing = [alert for alert in ranked if alert.is_firing]
        audible = [alert for alert in firing if not any(silence.covers(run, alert.rule) for silence in muted)]
        for channel in listening:
            page = pages.get((incident.id, channel.id))
            if page and not (firing and _reaches(firing[0], channel, page)):
                yield _Due(incident, channel, "resolved", [alert for alert in ranked if not alert.is_firing])
            elif audible and _is_routed(run, audible[0], channel):
                event = _news(incident, audible[0], page, now - remind_after)
                # A channel that is down would only collect copies.
                if event and not (event == "reminder" and channel.failed_tries):
                    yield _Due(incident, channel, event, audible)


def _reaches(alert: Alert, channel: Channel, page: Page) -> bool:
    """Whether an alert keeps a page open. The channel's minimum may have been raised since it was sent."""
    floor = min(SEVERITY_ORDER[channel.min_severity], SEVERITY_ORDER[page.severity])
    return SEVERITY_ORDER[alert.severity] >= floor


def _is_routed(run: Run, alert: Alert, channel: Channel) -> bool:
    return (
        run.source not in _QUIET_SOURCES
        and (not channel.projects or run.project in channel.projects)
        and SEVERITY_ORDER[alert.severity] >= SEVERITY_ORDER[channel.min_severity]
    )


def _news(incident: Incident, leading: Alert, page: Page | None, remind_before: float) -> Event | None:
    if page is None:
        return "firing" if incident.acknowledged_at is None else None
    if SEVERITY_ORDER[leading.severity] > SEVERITY_ORDER[page.severity]:
        return "escalated"
    if leading.severity == "critical" and incident.acknowledged_at is None and page.time <= remind_before:
        return "reminder"
    return None


def _notice(reader: Reader, run: Run, due: _Due, now: float) -> Notice:
    first = grouping.earliest(due.alerts)
    checkpoint = grouping.checkpoint_before(first, incidents.checkpoints(reader, [run.pk])[run.pk])
    return Notice(
        id=uuid.uuid4().hex,
        event=due.event,
        time=now,
        run=run.id,
        run_name=run.name,
        project=run.project,
        incident=due.incident.id,
        opened_at=due.incident.opened_at,
        alert=due.alerts[0].id,
        findings=[alert.finding for alert in due.alerts[:_MAX_FINDINGS]],
        onset_step=first.onset_step,
        checkpoint=(checkpoint.step, checkpoint.path) if checkpoint else None,
        ending=due.alerts[0].ending,
    )
