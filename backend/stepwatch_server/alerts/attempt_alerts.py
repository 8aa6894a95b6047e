"""The changes that one transaction makes to one attempt's alerts."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from stepwatch_server.alerts import grouping, paging, trainer_alerts
from stepwatch_server.alerts.matching import carries_on, flares_up, in_step_order, is_worse
from stepwatch_server.alerts.recovery import decisions
from stepwatch_server.detect.finding import SEVERITY_ORDER, Finding
from stepwatch_server.store import alerts, events, incidents, presence, runs
from stepwatch_server.store.alerts import Alert, Ending
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction

_OF_RIVAL = "In the other of two jobs with this id: "


class AttemptAlerts:
    """One attempt's alerts, and the run's open incidents, while one transaction changes them.

    The newest attempt inherits the alerts of those before it, except for a rival's.
    """

    def __init__(self, tx: Transaction, run: Run, now: float, earlier_pk: int | None = None) -> None:
        self._tx = tx
        self._run = run
        self._now = now
        self._open = {incident.id: incident for incident in incidents.open_on(tx, [run.pk])}
        self._changed: set[int] = set()
        self._attempts = {attempt.pk: attempt for attempt in runs.attempts_of(tx, run)}
        self._earlier_pk = earlier_pk
        self._attempt_pk = earlier_pk or next(reversed(self._attempts), None)
        self._rivals = presence.rivals(run)
        self.job = self._rivals.get(earlier_pk) or presence.newest(run)

    def alerts(self, rules: Collection[str] | None = None) -> list[Alert]:
        if self._earlier_pk is None:
            return [alert for alert in self._all(rules) if not self._is_a_rivals(alert)]
        return [alert for alert in self._all(rules) if alert.attempt_pk == self._earlier_pk]

    def episodes_of_rivals(self) -> set[tuple[str, str | None, int]]:
        """Those in points that are part of the newest attempt's history too."""
        theirs = [alert for alert in self._all() if self._is_a_rivals(alert)] if self._rivals else []
        superseded = self.superseded(theirs)
        return {alert.finding.episode for alert in theirs if alert not in superseded}

    def predates_attempt(self, alert: Alert) -> bool:
        return alert.attempt_pk != self._attempt_pk

    def superseded(self, older: Sequence[Alert]) -> list[Alert]:
        """Those whose steps this attempt has logged afresh, or has said that it goes back on."""
        metrics = {alert.finding.metric for alert in older if alert.finding.metric is not None}
        if self._attempt_pk is None or not metrics:
            return []
        restarts = alerts.first_steps(self._tx, self._run, self._attempt_pk, metrics)
        if (resumed_from := self._attempts[self._attempt_pk].resumed_from) is not None:
            restarts = {metric: min(resumed_from, restarts.get(metric, resumed_from)) for metric in metrics}
        return [
            alert
            for alert in older
            if alert.finding.metric in restarts and restarts[alert.finding.metric] <= alert.step
        ]

    def record(self, findings: Sequence[Finding]) -> None:
        known = {
            alert.finding.episode: alert
            for alert in self.alerts({finding.rule for finding in findings})
            if alert.tracked and not (alert.ending == "closed" and self.predates_attempt(alert))
        }
        touched: list[Alert] = []
        for finding in in_step_order(findings):
            if self.job.is_rival:
                finding = replace(finding, message=_OF_RIVAL + finding.message)
            # The end of one failure is told before the start of the next, so that the last word is true.
            if over := [a for a in touched if a.is_firing and not grouping.overlap(a.finding, finding)]:
                self.page_then_close(over)
            alert = known.get(finding.episode)
            alert = alert or next((one for one in known.values() if carries_on(one, finding)), None)
            if alert is not None and not alert.is_firing and flares_up(alert, finding):
                self.retire(alert, "recovered")
                alert = None
            if alert is None:
                alert = known[finding.episode] = self.open(finding)
            elif (alert.is_firing or alert.ending == "closed") and not is_worse(alert.finding, finding):
                self.revise(alert, finding)
            else:
                continue
            self.act(alert)
            touched.append(alert)
        self.page_then_close(touched)

    def record_trainer_alert(self, finding: Finding) -> None:
        own = [alert for alert in self.alerts([finding.rule]) if alert.tracked]
        same = [alert for alert in own if trainer_alerts.says_the_same(alert.finding, finding)]
        if alert := next((alert for alert in same if alert.is_firing), None):
            if not is_worse(finding, alert.finding):
                return
            began = {"onset_step": alert.onset_step, "fired_step": alert.finding.fired_step}
            self.revise(alert, replace(finding, **began))
        else:
            answered = incidents.by_id(self._tx, [alert.incident_id for alert in same])
            if any(one.is_waved_off and not is_worse(finding, one.ranked()[0].finding) for one in answered):
                return
            equals = sum(alert.is_firing and alert.severity == finding.severity for alert in own)
            if equals >= trainer_alerts.MAX_FIRING:
                return
            alert = self.open(finding)
        self.act(alert)
        self.settle()

    def open(self, finding: Finding, may_relapse: bool = True) -> Alert:
        tx, run, now = self._tx, self._run, self._now
        incident = grouping.place(tx, run, finding, self._attempt_pk, self._open.values(), now, may_relapse)
        self._open[incident.id] = incident
        alert = alerts.add(tx, run, incident.id, self._attempt_pk, finding, now)
        incident.alerts.append(alert)
        self._changed.add(incident.id)
        return alert

    def close(self, chosen: Collection[int]) -> None:
        for alert in self._all():
            if alert.id in chosen and alert.is_firing:
                self._change(alert, resolved_at=self._now, ending="closed")
        self.settle()

    def reopen(self, chosen: Collection[int]) -> None:
        for alert in self._all():
            if alert.id in chosen:
                self._change(alert, resolved_at=None, ending=None)
        self.settle()

    def withdraw(self, rule: str) -> None:
        for alert in self._all([rule]):
            if alert.is_firing:
                self.retire(alert, "withdrawn")
        self.settle()

    def revise(self, alert: Alert, finding: Finding) -> None:
        if is_worse(finding, alert.finding):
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
            last_step = max(alert.step, alert.step if self.job.step is None else self.job.step)
            finding = replace(alert.finding, resolved_step=last_step)
            self._change(alert, finding=finding, resolved_at=self._now, ending=ending, tracked=False)
        else:
            self._change(alert, tracked=False)

    def act(self, alert: Alert) -> None:
        """Pass on a rule's request to stop or to save a checkpoint, once."""
        action = alert.finding.action
        if action is None or alert.acted or not alert.is_firing or alert.severity != "critical":
            return
        if not self.job.has_ended and self._run.source != "import":
            author = events.rule_author(alert.rule)
            events.request(self._tx, self._run, action, author, alert.message, self._now, self._attempt_pk)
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
        decisions.review(self._tx, self._run, changed, self._now)
        paging.tell(self._tx, self._run, changed, self._now, only_resolutions=only_resolutions)

    def _all(self, rules: Collection[str] | None = None) -> list[Alert]:
        """Those of open incidents are the incidents' own objects, so that changes show in both."""
        loaded = {alert.id: alert for incident in self._open.values() for alert in incident.alerts}
        return [loaded.get(alert.id, alert) for alert in alerts.of_run(self._tx, self._run, rules)]

    def _is_a_rivals(self, alert: Alert) -> bool:
        if alert.attempt_pk is None or alert.attempt_pk not in self._rivals:
            return False
        outlived_from = self._attempts[alert.attempt_pk].outlived_from
        is_since = outlived_from is not None and alert.step >= outlived_from
        return alert.is_firing or alert.finding.metric is None or is_since

    def _change(self, alert: Alert, **values: object) -> None:
        alerts.change(self._tx, alert, **values)
        self._changed.add(alert.incident_id)
