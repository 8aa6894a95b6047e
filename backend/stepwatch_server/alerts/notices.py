"""Taking down an incident's facts for the outbox, so that sending needs nothing else."""

import uuid
from collections.abc import Iterable, Sequence

from stepwatch_server.alerts import grouping, lineage, trainer_alerts, wording
from stepwatch_server.store import checkpoints, owners, runs
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.incidents import Incident
from stepwatch_server.store.outbox import Notice, Occasion
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader

_MAX_FINDINGS = 20


def write(
    reader: Reader, run: Run, incident: Incident, event: Occasion, ranked: Sequence[Alert], time: float
) -> Notice:
    """`ranked` are the alerts to tell of, the leading one first."""
    first = grouping.earliest(ranked)
    checkpoint = lineage.checkpoint_before(first, checkpoints.histories(reader, [run.pk])[run.pk])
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
