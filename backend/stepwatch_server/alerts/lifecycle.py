"""From findings to alerts and incidents. Everything here runs in the caller's transaction."""

from collections.abc import Collection, Sequence

from stepwatch_server.alerts import paging
from stepwatch_server.alerts.attempt_alerts import AttemptAlerts
from stepwatch_server.alerts.matching import match
from stepwatch_server.detect.finding import Finding
from stepwatch_server.store import alerts, incidents
from stepwatch_server.store.alerts import Ending
from stepwatch_server.store.incidents import Incident
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction

# A replay that late points call for can come a little after the run has ended, and still pages.
_JUST_ENDED = 300.0


def record(
    tx: Transaction, run: Run, findings: Sequence[Finding], now: float, rival_pk: int | None = None
) -> None:
    """Store episodes that began, escalated or resolved. Repeating one is harmless. `run` must be locked.

    They are the newest attempt's, or those of a rival: an earlier attempt that is alive beside it.
    """
    if findings:
        AttemptAlerts(tx, run, now, rival_pk).record(findings)


def record_trainer_alert(
    tx: Transaction, run: Run, finding: Finding, now: float, rival_pk: int | None = None
) -> None:
    """Store what a trainer has raised, unless it has said so before. `run` must be locked."""
    AttemptAlerts(tx, run, now, rival_pk).record_trainer_alert(finding)


def record_history(
    tx: Transaction, run: Run, findings: Sequence[Finding], now: float, attempt_pk: int
) -> None:
    """Keep what an abandoned attempt's late points show, with nobody told."""
    if not findings:
        return
    attempt = AttemptAlerts(tx, run, now, attempt_pk)
    known = {(alert.rule, alert.finding.metric) for alert in attempt.alerts()}
    for finding in findings:
        if (finding.rule, finding.metric) not in known:
            attempt.retire(attempt.open(finding, may_relapse=False), "restarted")
    attempt.settle()


def retire_superseded(tx: Transaction, run: Run, now: float) -> None:
    """End the alerts whose steps the newest attempt has logged afresh. If the failure returns, it is news."""
    attempt = AttemptAlerts(tx, run, now)
    for alert in attempt.superseded(
        [a for a in attempt.alerts() if a.tracked and attempt.predates_attempt(a)]
    ):
        attempt.retire(alert, "restarted")
    attempt.settle()


def reconcile(
    tx: Transaction,
    run: Run,
    findings: Sequence[Finding],
    now: float,
    keep: Collection[str] = (),
    news_from: int | None = None,
) -> None:
    """Make the stored alerts agree with a replay's complete findings. `run` must be locked.

    Alerts of the rules in `keep` do not come from replays, and are left alone. An unknown episode from the
    step `news_from` on is in points that have just arrived, and pages as it would have without a replay.
    """
    retire_superseded(tx, run, now)
    attempt = AttemptAlerts(tx, run, now)
    stored = [alert for alert in attempt.alerts() if alert.rule not in keep]
    told_of_rivals = attempt.episodes_of_rivals()
    own = [f for f in findings if f.rule not in keep and f.episode not in told_of_rivals]
    matched, unknown = match(own, stored)
    news = [finding for finding in unknown if news_from is not None and finding.step >= news_from]
    for alert, finding in matched:
        attempt.revise(alert, finding)
    # One that was raised on arrival may have turned out graver than it seemed, and be over too.
    fresh = [alert for alert, finding in matched if news_from is not None and finding.step >= news_from]
    current = [alert for alert, _ in matched] + [attempt.open(f) for f in unknown if f not in news]
    current_ids = {alert.id for alert in current}
    for alert in stored:
        if alert.tracked and alert.id not in current_ids:
            attempt.retire(alert, "withdrawn")
    attempt.close_recovered(alert for alert in current if alert not in fresh)
    for alert in current:
        if alert.is_firing:
            attempt.act(alert)
    attempt.settle(only_resolutions=not paging.is_live(run, now) and now - run.last_seen > _JUST_ENDED)
    attempt.page_then_close(fresh)
    attempt.record(news)


def resolve(
    tx: Transaction, run: Run, rules: Collection[str] | None, now: float, rival_pk: int | None = None
) -> None:
    """End the alerts of these rules, or of all, which may then fire again at the same step."""
    if not any(alert.tracked for alert in alerts.of_run(tx, run, rules)):
        return
    attempt = AttemptAlerts(tx, run, now, rival_pk)
    for alert in attempt.alerts(rules):
        if alert.tracked:
            ending: Ending = "restarted" if attempt.predates_attempt(alert) else "recovered"
            attempt.retire(alert, "ended" if attempt.job.has_ended else ending)
    attempt.settle()


def close(tx: Transaction, run: Run, chosen: Collection[int], now: float) -> None:
    """End these alerts on a person's word. They stay tracked, so their episodes do not fire again."""
    AttemptAlerts(tx, run, now).close(chosen)


def reopen(tx: Transaction, run: Run, incident: Incident, now: float) -> None:
    """Undo `close`, for the alerts whose episodes have not ended since."""
    closed = [alert for alert in incident.alerts if alert.ending == "closed" and alert.tracked]
    if lasting := [alert.id for alert in closed if alert.finding.resolved_step is None]:
        incidents.change(tx, incident, resolved_at=None)
        AttemptAlerts(tx, run, now).reopen(lasting)


def withdraw(tx: Transaction, run: Run, rule: str, now: float) -> None:
    """End the alerts of a rule that no longer applies to the run."""
    AttemptAlerts(tx, run, now).withdraw(rule)
