"""Pages that are owed: those in the outbox, and those withheld. Showing, dismissing and handing them on."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from stepwatch_server.alerts.routing import Routes
from stepwatch_server.store import channels, incidents, outbox, pages, runs
from stepwatch_server.store.channels import Channel
from stepwatch_server.store.incidents import Incident
from stepwatch_server.store.outbox import PAGES, Waiting
from stepwatch_server.store.pages import Page
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader, Transaction

PageState = Literal["accepted", "dismissed", "waiting", "refused", "silenced", "no_channel"]
SETTLED: tuple[PageState, ...] = ("accepted", "dismissed")


class Fate(NamedTuple):
    """What has become of one of an incident's pages."""

    channel: Channel | None  # None while it is withheld
    state: PageState
    time: float
    detail: str | None = None  # why the channel has not accepted it
    by: str | None = None


def fates(reader: Reader, found: Collection[Incident]) -> dict[int, list[Fate]]:
    """By incident id."""
    ids = [incident.id for incident in found]
    known, waiting = pages.of_incidents(reader, ids), outbox.of_incidents(reader, ids)
    listening = channels.listed(reader)
    result = {}
    for incident in found:
        each = (
            _fate(incident, one, known[incident.id].get(one.id), waiting[incident.id]) for one in listening
        )
        result[incident.id] = [fate for fate in each if fate]
        if incident.withheld == "silenced" or incident.withheld == "no_channel":
            result[incident.id].append(Fate(None, incident.withheld, incident.withheld_since or 0))
    return result


def _fate(incident: Incident, channel: Channel, page: Page | None, waiting: list[Waiting]) -> Fate | None:
    owed = [notice for notice in waiting if notice.channel_id == channel.id and notice.event in PAGES]
    if owed:
        detail = owed[0].refusal or (channel.last_detail if channel.last_ok is False else None)
        return Fate(
            channel, "refused" if detail else "waiting", page.time if page else incident.opened_at, detail
        )
    if page:
        return Fate(
            channel, "dismissed" if page.dismissed_by else "accepted", page.time, by=page.dismissed_by
        )
    return None


def dismiss(
    tx: Transaction, run: Run, incident: Incident, author: str, now: float, only: int | None = None
) -> None:
    """Drop what an incident owes, to every channel or `only` to one. `run` must be locked."""
    known = pages.of_incidents(tx, [incident.id])[incident.id]
    waiting = outbox.of_incidents(tx, [incident.id])[incident.id]
    routes = Routes(tx, channels.held(tx), [run.pk], now)
    is_withheld = only is None and incident.withheld in ("silenced", "no_channel")
    leading = incident.ranked()[0]
    for channel in routes.channels:
        page = known.get(channel.id)
        own = [notice for notice in waiting if notice.channel_id == channel.id]
        if only in (None, channel.id) and any(notice.event in PAGES for notice in own):
            has_heard = _withdraw(tx, own)
            page = page or Page(incident.severity, now, "closed")
            state: pages.Awareness = "unheard" if page.state == "open" and not has_heard else page.state
            page = Page(page.severity, now, state, author)
            pages.put(tx, incident.id, channel.id, page)
        is_told = page is not None and page.state != "closed" and page.severity == leading.severity
        if is_withheld and leading.is_firing and not is_told and routes.leads_to(channel, run, leading):
            state = "open" if page and page.state == "open" else "unheard"
            pages.put(tx, incident.id, channel.id, Page(leading.severity, now, state, author))
    if is_withheld:
        incidents.change(tx, incident, withheld=None, withheld_since=None)
    tx.announce("alerts", run.id)


def hand_on(tx: Transaction, channel: Channel, now: float, *, is_leaving: bool) -> None:
    """Free a channel of the pages that are no longer for it. They stay owed, for another to take."""
    owing = incidents.by_id(tx, outbox.owed_by_channel(tx)[channel.id])
    for seen in sorted(incidents.runs_of(tx, owing).values(), key=lambda run: run.id):
        if not (run := runs.try_lock(tx, seen.id)):
            continue
        routes = Routes(tx, [channel], [run.pk], now)
        for incident in (incident for incident in owing if incident.run_pk == run.pk):
            if not is_leaving and routes.leads_to(channel, run, incident.worst_first()[0]):
                continue
            waiting = outbox.of_incidents(tx, [incident.id])[incident.id]
            _withdraw(tx, [notice for notice in waiting if notice.channel_id == channel.id])
            since = pages.forget(tx, incident.id, channel.id) or incident.opened_at
            incidents.change(tx, incident, withheld="no_channel", withheld_since=since)
            tx.announce("alerts", run.id)


def _withdraw(tx: Transaction, waiting: Sequence[Waiting]) -> bool:
    """Take back an incident's notices to a channel, but for the resolution of a page that it has accepted.

    Gives whether the channel is left knowing of a failure.
    """
    has_heard = not waiting or waiting[0].event != "firing"
    resolution = next((notice for notice in waiting if has_heard and notice.event == "resolved"), None)
    outbox.remove(tx, [notice.key for notice in waiting if notice is not resolution])
    return has_heard and resolution is None
