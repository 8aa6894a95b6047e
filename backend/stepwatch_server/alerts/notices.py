"""Taking down an incident's facts for the outbox, so that sending needs nothing else."""

import uuid
from collections.abc import Iterable, Sequence

from stepwatch_server.alerts import grouping, lineage, trainer_alerts, wording
from stepwatch_server.alerts.recovery import stories
from stepwatch_server.store import checkpoints, owners, recoveries, runs
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.incidents import Incident
from stepwatch_server.store.outbox import Notice, Occasion, RecoveryNote
from stepwatch_server.store.recoveries import FAILED, GOOD_NEWS
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader

_MAX_FINDINGS = 20


def write(
    reader: Reader, run: Run, incident: Incident, event: Occasion, ranked: Sequence[Alert], time: float
) -> Notice:
    """`ranked` are the alerts to tell of, the leading one first."""
    first = grouping.earliest(ranked)
    checkpoint = lineage.checkpoint_before(first, checkpoints.history_of(reader, run))
    outputs = {} if event == "resolved" else last_words(reader, [ranked])
    return Notice(
        id=uuid.uuid4().hex,
        event=event,
        time=time,
        run=run.id,
        run_name=run.name,
        project=run.project,
        incident=incident.id,
        opened_at=incident.opened_at,
        alert=ranked[0].id,
        findings=[alert.finding for alert in grouping.of_leading_attempt(ranked)[:_MAX_FINDINGS]],
        onset_step=first.onset_step,
        checkpoint=(checkpoint.step, checkpoint.path) if checkpoint else None,
        ending=ranked[0].ending,
        attempts=incident.attempts,
        output=outputs.get(incident.id),
        owner=run.owner,
        slack_member=owners.slack_members(reader).get(run.owner) if run.owner else None,
        verdict=incident.verdict,
        recovery=_recovery_note(reader, run, incident, event),
    )


def _recovery_note(reader: Reader, run: Run, incident: Incident, event: Occasion) -> RecoveryNote | None:
    """Good news goes with the end of the wait for it, and bad news with the pages that follow."""
    latest = recoveries.latest_by_incident(reader, [incident.id]).get(incident.id)
    if event == "resolved":
        is_news = latest is not None and latest.state in GOOD_NEWS and incident.withheld == "recovering"
    else:
        is_news = latest is not None and latest.state in FAILED
    if latest is None or not is_news:
        return None
    story = stories.ending_in(latest, recoveries.of_run(reader, run))
    last = story.relaunched[-1] if story.relaunched else latest
    return RecoveryNote(
        state=latest.state,
        reason=latest.reason,
        rollbacks=len(story.relaunched),
        checkpoint=None
        if last.checkpoint_step is None
        else (last.checkpoint_step, last.checkpoint_path or ""),
        steps_lost=story.steps_lost,
        seconds_lost=story.seconds_lost,
    )


def last_words(reader: Reader, each_ranked: Iterable[Sequence[Alert]]) -> dict[int, str]:
    """By incident id, the end of the output of a program that has died. Takes each incident's alerts."""
    died = {
        alert.incident_id: alert.attempt_pk
        for ranked in each_ranked
        for alert in grouping.of_leading_attempt(ranked)
        if alert.finding.metric is None and alert.rule != trainer_alerts.RULE and alert.attempt_pk is not None
    }
    outputs = runs.output_of(reader, set(died.values())) if died else {}
    return {incident_id: wording.tail(outputs[pk]) for incident_id, pk in died.items() if outputs.get(pk)}
