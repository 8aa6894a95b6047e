"""Who is told what: each channel's knowledge of an incident is compared with how the incident stands."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from stepwatch_server.alerts import grouping, notices
from stepwatch_server.alerts.routing import Routes
from stepwatch_server.detect.finding import SEVERITY_ORDER
from stepwatch_server.store import channels, incidents, outbox, pages, presence, recoveries, runs
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.channels import Channel
from stepwatch_server.store.database import Database
from stepwatch_server.store.incidents import Incident, Withheld
from stepwatch_server.store.outbox import PAGES, Occasion
from stepwatch_server.store.pages import Page
from stepwatch_server.store.recoveries import GOOD_NEWS, OPEN
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader, Transaction

# A run fed by curl, or killed outright, never ends, and must not be the subject of reminders for ever.
_LIVE_FOR = 4 * 3600.0


class _Due(NamedTuple):
    channel: Channel
    event: Occasion
    alerts: list[Alert]  # the leading one first
    page: Page | None  # where the channel stood before


class _Plan(NamedTuple):
    due: list[_Due]
    withheld: Withheld | None


def is_live(run: Run, now: float) -> bool:
    is_going = not run.has_ended or bool(presence.live_rivals(run))
    return is_going and not run.archived and now - run.last_seen <= _LIVE_FOR


def tell(
    tx: Transaction,
    run: Run,
    changed: Collection[Incident],
    now: float,
    *,
    only_resolutions: bool = False,
    remind_after: float = math.inf,
) -> None:
    """Put in the outbox whatever channels have yet to hear about these incidents. `run` must be locked.

    With `only_resolutions` no new page falls due, but one that was withheld still goes.
    """
    if not changed:
        return
    planner = _Planner(tx, channels.held(tx), changed, now, remind_after)
    for incident in changed:
        plan = planner.plan(run, incident, only_resolutions)
        for due in plan.due:
            _queue(tx, run, incident, due, now)
        if plan.withheld != incident.withheld:
            incidents.change(tx, incident, withheld=plan.withheld, withheld_since=plan.withheld and now)
            tx.announce("alerts", run.id)


def follow_up(db: Database, now: float, remind_after: float) -> None:
    """Tell what falls due with no new finding: a reminder, a silence that has ended, a new channel."""
    with db.read() as reader:
        unsettled = incidents.unsettled(reader, now - _LIVE_FOR)
        if not unsettled:
            return
        runs_by_pk = incidents.runs_of(reader, unsettled)
        planner = _Planner(reader, channels.listed(reader), unsettled, now, remind_after)
    run_ids = set()
    for incident in unsettled:
        run = runs_by_pk[incident.run_pk]
        if planner.plan(run, incident, not is_live(run, now)) != ([], incident.withheld):
            run_ids.add(run.id)

    for run_id in sorted(run_ids):
        # Decided again under the run's lock, since another replica may have got there first.
        def work(tx: Transaction, run_id: str = run_id) -> None:
            if run := runs.try_lock(tx, run_id):
                own = incidents.unsettled(tx, now - _LIVE_FOR, run)
                tell(tx, run, own, now, only_resolutions=not is_live(run, now), remind_after=remind_after)

        db.write(work, run_id=run_id, urgent=True)


def _queue(tx: Transaction, run: Run, incident: Incident, due: _Due, now: float) -> None:
    channel, event, alerts, page = due
    if event != "resolved":
        pages.put(tx, incident.id, channel.id, Page(alerts[0].severity, now))
    elif page:
        pages.put(tx, incident.id, channel.id, page._replace(state="closed"))
        if page.state == "unheard":
            return
    is_unanswered = event == "firing" and channel.escalate_after is not None
    has_waited = event in PAGES and (is_unanswered or incident.withheld != "escalating")
    raised = max(incident.withheld_since or now, alerts[0].fired_at) if has_waited else now
    notice = notices.write(tx, run, incident, event, alerts, raised)
    outbox.add(tx, channel, replace(notice, is_unanswered=is_unanswered), run)
    tx.announce("alerts", run.id)


class _Planner:
    """Reads what it needs at the start, and then only decides."""

    def __init__(
        self,
        reader: Reader,
        listening: Sequence[Channel],
        found: Collection[Incident],
        now: float,
        remind_after: float,
    ) -> None:
        ids = [incident.id for incident in found]
        self._routes = Routes(reader, listening, {incident.run_pk for incident in found}, now)
        self._pages = pages.of_incidents(reader, ids)
        self._waiting = outbox.of_incidents(reader, ids)
        self._recoveries = recoveries.latest_by_incident(reader, ids)
        self._now = now
        self._remind_before = now - remind_after

    def plan(self, run: Run, incident: Incident, only_resolutions: bool) -> _Plan:
        standing = grouping.standing(incident, run, self._now)
        if recovery := self._recoveries.get(incident.id):
            if recovery.state in OPEN:
                return _Plan([], "recovering")
            if recovery.state in GOOD_NEWS:
                # The trial has shown what a crash loop has to wait to see.
                standing = [alert for alert in standing if alert.is_firing]
                is_grave = any(alert.severity == "critical" for alert in standing)
                if incident.withheld == "recovering" and not is_grave:
                    return _Plan(self._good_news(run, incident), None)
        audible = self._routes.audible(run, standing)
        may_page = not only_resolutions or incident.withheld is not None
        due, is_homeless = self._rehome(run, incident, standing)
        reasons: set[Withheld] = {"no_channel"} if is_homeless else set()
        served = [one.channel for one in due]
        for channel in self._routes.channels:
            page = self._pages[incident.id].get(channel.id)
            if channel in served:
                continue
            if page and page.state != "closed" and not (standing and _reaches(standing[0], channel, page)):
                over = [alert for alert in incident.worst_first() if not alert.is_firing]
                due.append(_Due(channel, "resolved", over, page))
            elif may_page and (event := self._news(run, incident, audible, channel, page)):
                if self._is_early(incident, channel, event):
                    reasons.add("escalating")
                else:
                    due.append(_Due(channel, event, audible, page))
            elif may_page and self._news(run, incident, standing, channel, page):
                reasons.add("silenced")
            elif page and audible and self._needs_reminder(run, incident, audible[0], channel, page):
                due.append(_Due(channel, "reminder", audible, page))
        gravest_first: tuple[Withheld, ...] = ("no_channel", "silenced", "escalating")
        return _Plan(due, next((reason for reason in gravest_first if reason in reasons), None))

    def _good_news(self, run: Run, incident: Incident) -> list[_Due]:
        """One message, for the channels that know of the failure and for those that were spared its page."""
        over = [alert for alert in incident.worst_first() if not alert.is_firing]
        audible = self._routes.audible(run, over)
        due = []
        for channel in self._routes.channels if over else ():
            page = self._pages[incident.id].get(channel.id)
            was_spared = (
                audible and channel.escalate_after is None and self._routes.leads_to(channel, run, audible[0])
            )
            if was_spared or (page and page.state != "closed"):
                due.append(_Due(channel, "resolved", over, page))
        return due

    def _rehome(self, run: Run, incident: Incident, standing: list[Alert]) -> tuple[list[_Due], bool]:
        """Pages for a debt whose channel has gone, even if the failure is over. Also whether it remains."""
        told = self._pages[incident.id]
        if incident.withheld == "no_channel":
            audible = self._routes.audible(run, incident.worst_first())
            heirs = self._routes.channels_for(run, audible[0]) if audible else []
            since = incident.withheld_since or 0
            unaware = [heir for heir in heirs if not _knows(told.get(heir.id), audible[0], since)]
            return [_Due(heir, "firing", audible, None) for heir in unaware], not heirs
        was_held = incident.withheld == "silenced" and incident.acknowledged_at is None and not told
        is_grave = bool(standing) and standing[0].severity == "critical"
        return [], was_held and is_grave and not self._routes.channels_for(run, standing[0])

    def _news(
        self, run: Run, incident: Incident, alerts: list[Alert], channel: Channel, page: Page | None
    ) -> Occasion | None:
        if not alerts or not self._routes.leads_to(channel, run, alerts[0]):
            return None
        if page is None or page.state == "closed":
            return "firing" if incident.acknowledged_at is None else None
        if SEVERITY_ORDER[alerts[0].severity] > SEVERITY_ORDER[page.severity]:
            return "escalated" if page.state == "open" else "firing"
        return None

    def _is_early(self, incident: Incident, channel: Channel, event: Occasion) -> bool:
        """Whether a second channel still waits for somebody to answer the first."""
        if channel.escalate_after is None or event != "firing":
            return False
        since = incident.withheld_since if incident.withheld == "escalating" else None
        return since is None or self._now - since < channel.escalate_after

    def _needs_reminder(
        self, run: Run, incident: Incident, leading: Alert, channel: Channel, page: Page
    ) -> bool:
        is_unanswered = leading.is_firing and incident.acknowledged_at is None and is_live(run, self._now)
        # An acknowledgement answers the failures up to then, and says nothing of later attempts.
        has_relapsed = incident.attempts > 1 and leading.fired_at > max(
            page.time, incident.acknowledged_at or 0
        )
        return (
            (is_unanswered or has_relapsed)
            and leading.severity == "critical"
            and page.state == "open"
            and page.time <= self._remind_before
            and self._routes.leads_to(channel, run, leading)
            # A channel that is down would only collect copies.
            and not any(waiting.channel_id == channel.id for waiting in self._waiting[incident.id])
        )


def _knows(page: Page | None, alert: Alert, since: float) -> bool:
    """Whether a channel has been paged for this failure, and not only for an earlier or a milder one."""
    if page is None or SEVERITY_ORDER[page.severity] < SEVERITY_ORDER[alert.severity]:
        return False
    return page.state != "closed" or page.time >= since


def _reaches(alert: Alert, channel: Channel, page: Page) -> bool:
    """Whether an alert keeps a page open. The channel's minimum may have been raised since it was sent."""
    floor = min(SEVERITY_ORDER[channel.min_severity], SEVERITY_ORDER[page.severity])
    return SEVERITY_ORDER[alert.severity] >= floor
