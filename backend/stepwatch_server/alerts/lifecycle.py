"""From findings to alerts and incidents. Everything here runs in the caller's transaction."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from stepwatch_server.alerts import grouping, paging
from stepwatch_server.detect.finding import SEVERITY_ORDER, Finding
from stepwatch_server.errors import NotFound
from stepwatch_server.store import alerts, events, incidents, runs
from stepwatch_server.store.alerts import Alert, Ending
from stepwatch_server.store.incidents import Incident
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction

# A replay that late points call for can come a little after the run has ended, and still pages.
_JUST_ENDED = 300.0


def record(tx: Transaction, run: Run, findings: Sequence[Finding], now: float) -> None:
    """Store episodes that began, escalated or resolved. Repeating one is harmless. `run` must be locked."""
    if not findings:
        return
    ledger = _Ledger(tx, run, now)
    stored = ledger.alerts({finding.rule for finding in findings})
    known = {_episode(alert.finding): alert for alert in stored if alert.tracked}
    touched: list[Alert] = []
    for finding in _in_step_order(findings):
        # The end of one failure is told before the start of the next, so that the last word is true.
        if over := [a for a in touched if a.is_firing and not grouping.overlap(a.finding, finding)]:
            ledger.page_then_close(over)
        alert = known.get(_episode(finding))
        if alert is not None and not alert.is_firing and _flares_up(alert, finding):
            ledger.retire(alert, "recovered")
            alert = None
        if alert is None:
            alert = known[_episode(finding)] = ledger.open(finding)
        elif alert.is_firing and not _is_worse(alert.finding, finding):
            ledger.revise(alert, finding)
        else:
            continue
        ledger.act(alert)
        touched.append(alert)
    ledger.page_then_close(touched)


def reconcile(
    tx: Transaction, run: Run, findings: Sequence[Finding], now: float, keep: Collection[str] = ()
) -> None:
    """Make the stored alerts agree with a replay's complete findings. `run` must be locked.

    Alerts of the rules in `keep` do not come from replays, and are left alone.
    """
    ledger = _Ledger(tx, run, now)
    stored = [alert for alert in ledger.alerts() if alert.rule not in keep]

    # These go first, so that a failure which comes back in the new attempt is a new incident.
    for alert in ledger.replaced_by_restart([alert for alert in stored if alert.tracked]):
        ledger.retire(alert, "restarted")
    ledger.settle()

    matched, new = _match([finding for finding in findings if finding.rule not in keep], stored)
    for alert, finding in matched:
        ledger.revise(alert, finding)
    current = [alert for alert, _ in matched] + [ledger.open(finding) for finding in new]
    current_ids = {alert.id for alert in current}
    for alert in stored:
        if alert.tracked and alert.id not in current_ids:
            ledger.retire(alert, "withdrawn")
    ledger.close_recovered(current)
    for alert in current:
        if alert.is_firing:
            ledger.act(alert)
    ledger.settle(only_resolutions=not paging.is_live(run, now) and now - run.last_seen > _JUST_ENDED)


def resolve(tx: Transaction, run: Run, rules: Collection[str], now: float) -> None:
    """End the firing alerts of these rules, which may then fire again at the same step."""
    if not any(alert.rule in rules for alert in alerts.firing(tx, [run.pk]).get(run.pk, ())):
        return
    ledger = _Ledger(tx, run, now)
    for alert in ledger.alerts(rules):
        if alert.is_firing:
            ending: Ending = "restarted" if ledger.predates_attempt(alert) else "recovered"
            ledger.retire(alert, "ended" if run.has_ended else ending)
    ledger.settle()


def acknowledge(tx: Transaction, incident_id: int, author: str | None, now: float) -> Incident:
    """Stop an incident's reminders. The first to acknowledge it stays on record."""
    found = incidents.get(tx, incident_id)
    if (run := incidents.runs_of(tx, [found]).get(found.run_pk)) is None:
        raise NotFound(f"there is no incident {incident_id}")
    runs.lock(tx, run.id)
    incident = incidents.get(tx, incident_id)
    if incident.acknowledged_at is None:
        incidents.change(tx, incident, acknowledged_at=now, acknowledged_by=author)
        tx.announce("alerts", run.id)
    return incident


def _episode(finding: Finding) -> tuple[str, str | None, int]:
    return finding.rule, finding.metric, finding.fired_step


def _in_step_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (finding.fired_step, -SEVERITY_ORDER[finding.severity]))


def _is_worse(one: Finding, other: Finding) -> bool:
    return SEVERITY_ORDER[one.severity] > SEVERITY_ORDER[other.severity]


def _flares_up(resolved: Alert, finding: Finding) -> bool:
    """A trainer that logs one step many times can have two episodes with the same identity."""
    return finding.resolved_step is None or _is_worse(finding, resolved.finding)


def _match(
    findings: Sequence[Finding], stored: Sequence[Alert]
) -> tuple[list[tuple[Alert, Finding]], list[Finding]]:
    """Pair a replay's findings with the alerts that already tell of them. Also gives those left over."""
    free: dict[tuple[str, str | None], list[Alert]] = {}
    for alert in stored:
        free.setdefault((alert.rule, alert.finding.metric), []).append(alert)
    pairs = []
    # Episodes that still fire choose first: it is their alerts that must not page again.
    waiting = sorted(findings, key=lambda finding: finding.resolved_step is not None)
    for fits in (_is_unchanged, _continues):
        left_over = []
        for finding in waiting:
            candidates = free.get((finding.rule, finding.metric), [])
            if found := next((alert for alert in candidates if fits(alert, finding)), None):
                candidates.remove(found)
                pairs.append((found, finding))
            else:
                left_over.append(finding)
        waiting = left_over
    return pairs, _in_step_order(waiting)


def _is_unchanged(alert: Alert, finding: Finding) -> bool:
    steps = (finding.fired_step, finding.resolved_step, finding.severity)
    same = (alert.finding.fired_step, alert.finding.resolved_step, alert.severity) == steps
    return same and (alert.tracked or alert.ending == "recovered")


def _continues(alert: Alert, finding: Finding) -> bool:
    # History is never reopened, and an alert that people have seen as critical does not turn into a warning.
    reopens = not alert.is_firing and finding.resolved_step is None
    softens = alert.is_firing and _is_worse(alert.finding, finding)
    return alert.tracked and not reopens and not softens and grouping.overlap(alert.finding, finding)


class _Ledger:
    """A run's alerts and open incidents while one transaction changes them."""

    def __init__(self, tx: Transaction, run: Run, now: float) -> None:
        self._tx = tx
        self._run = run
        self._now = now
        self._open = {incident.id: incident for incident in incidents.open_on(tx, [run.pk])}
        self._changed: set[int] = set()
        attempts = runs.attempts_of(tx, run)
        self._attempt_pk = attempts[-1].pk if attempts else None

    def alerts(self, rules: Collection[str] | None = None) -> list[Alert]:
        """Those of open incidents are the incidents' own objects, so that changes show in both."""
        loaded = {alert.id: alert for incident in self._open.values() for alert in incident.alerts}
        return [loaded.get(alert.id, alert) for alert in alerts.of_run(self._tx, self._run, rules)]

    def predates_attempt(self, alert: Alert) -> bool:
        return alert.attempt_pk != self._attempt_pk

    def replaced_by_restart(self, stored: Sequence[Alert]) -> list[Alert]:
        """The alerts of earlier attempts whose steps the newest attempt has logged afresh."""
        older = [alert for alert in stored if self.predates_attempt(alert)]
        metrics = {alert.finding.metric for alert in older if alert.finding.metric is not None}
        if self._attempt_pk is None or not metrics:
            return []
        restarts = alerts.first_steps(self._tx, self._run, self._attempt_pk, metrics)
        return [
            alert
            for alert in older
            if alert.finding.metric in restarts and restarts[alert.finding.metric] <= alert.step
        ]

    def open(self, finding: Finding) -> Alert:
        incident = grouping.incident_for(finding, self._attempt_pk, self._open.values())
        if incident is None:
            incident = incidents.add(self._tx, self._run, finding.severity, self._now)
            self._open[incident.id] = incident
        alert = alerts.add(self._tx, self._run, incident.id, self._attempt_pk, finding, self._now)
        incident.alerts.append(alert)
        self._changed.add(incident.id)
        return alert

    def revise(self, alert: Alert, finding: Finding) -> None:
        if _is_worse(finding, alert.finding):
            self._change(alert, finding=finding, attempt_pk=self._attempt_pk, tracked=True)
        elif finding != alert.finding or not alert.tracked:
            self._change(alert, finding=finding, tracked=True)

    def close_recovered(self, candidates: Iterable[Alert]) -> None:
        for alert in candidates:
            if alert.is_firing and alert.finding.resolved_step is not None:
                self._change(alert, resolved_at=self._now, ending="recovered")

    def page_then_close(self, candidates: Iterable[Alert]) -> None:
        """An episode that began and ended within one batch pages as it would have in two."""
        self.settle()
        self.close_recovered(candidates)
        self.settle()

    def retire(self, alert: Alert, ending: Ending) -> None:
        """Keep an alert as history only, resolving it if it fires."""
        if alert.is_firing:
            last_step = max(alert.step, alert.step if self._run.step is None else self._run.step)
            finding = replace(alert.finding, resolved_step=last_step)
            self._change(alert, finding=finding, resolved_at=self._now, ending=ending, tracked=False)
        else:
            self._change(alert, tracked=False)

    def act(self, alert: Alert) -> None:
        """Pass on a rule's request to stop or to save a checkpoint, once."""
        action = alert.finding.action
        if action is None or alert.acted or alert.severity != "critical":
            return
        if not self._run.has_ended and self._run.source != "import":
            events.request(self._tx, self._run, action, f"rule {alert.rule}", alert.message, self._now)
            self._change(alert, acted=True)

    def settle(self, *, only_resolutions: bool = False) -> None:
        """Bring the incidents whose alerts have changed up to date, and tell the channels."""
        if not self._changed:
            return
        self._tx.announce("alerts", self._run.id)
        changed = [self._open[pk] for pk in sorted(self._changed) if pk in self._open]
        self._changed.clear()
        for incident in changed:
            leading = incident.ranked()[0]
            values: dict[str, object] = {"severity": leading.severity}
            if not leading.is_firing:
                values["resolved_at"] = self._now
                del self._open[incident.id]
            elif SEVERITY_ORDER[leading.severity] > SEVERITY_ORDER[incident.severity]:
                # What was acknowledged was something milder.
                values.update(acknowledged_at=None, acknowledged_by=None)
            incidents.change(self._tx, incident, **values)
        paging.tell(self._tx, self._run, changed, self._now, only_resolutions=only_resolutions)

    def _change(self, alert: Alert, **values: object) -> None:
        alerts.change(self._tx, alert, **values)
        self._changed.add(alert.incident_id)
