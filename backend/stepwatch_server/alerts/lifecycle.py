"""From findings to alerts and incidents. Everything here runs in the caller's transaction."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from stepwatch_server.alerts import grouping, paging
from stepwatch_server.detect.finding import SEVERITY_ORDER, Finding
from stepwatch_server.store import alerts, events, incidents, presence, runs
from stepwatch_server.store.alerts import Alert, Ending
from stepwatch_server.store.incidents import Incident
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Transaction

# A replay that late points call for can come a little after the run has ended, and still pages.
_JUST_ENDED = 300.0
_OF_RIVAL = "In the other of two jobs with this id: "


def record(
    tx: Transaction, run: Run, findings: Sequence[Finding], now: float, rival_pk: int | None = None
) -> None:
    """Store episodes that began, escalated or resolved. Repeating one is harmless. `run` must be locked.

    They are the newest attempt's, or those of a rival: an earlier attempt that is alive beside it.
    """
    if findings:
        _Ledger(tx, run, now, rival_pk).record(findings)


def record_history(
    tx: Transaction, run: Run, findings: Sequence[Finding], now: float, attempt_pk: int
) -> None:
    """Keep what an abandoned attempt's late points show, with nobody told."""
    if not findings:
        return
    ledger = _Ledger(tx, run, now, attempt_pk)
    known = {(alert.rule, alert.finding.metric) for alert in ledger.alerts()}
    for finding in findings:
        if (finding.rule, finding.metric) not in known:
            ledger.retire(ledger.open(finding, may_relapse=False), "restarted")
    ledger.settle()


def retire_superseded(tx: Transaction, run: Run, now: float) -> None:
    """End the alerts whose steps the newest attempt has logged afresh. If the failure returns, it is news."""
    ledger = _Ledger(tx, run, now)
    for alert in ledger.superseded([a for a in ledger.alerts() if a.tracked and ledger.predates_attempt(a)]):
        ledger.retire(alert, "restarted")
    ledger.settle()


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
    ledger = _Ledger(tx, run, now)
    stored = [alert for alert in ledger.alerts() if alert.rule not in keep]
    told_of_rivals = ledger.episodes_of_rivals()
    own = [f for f in findings if f.rule not in keep and _episode(f) not in told_of_rivals]
    matched, unknown = _match(own, stored)
    news = [finding for finding in unknown if news_from is not None and finding.step >= news_from]
    for alert, finding in matched:
        ledger.revise(alert, finding)
    # One that was raised on arrival may have turned out graver than it seemed, and be over too.
    fresh = [alert for alert, finding in matched if news_from is not None and finding.step >= news_from]
    current = [alert for alert, _ in matched] + [ledger.open(f) for f in unknown if f not in news]
    current_ids = {alert.id for alert in current}
    for alert in stored:
        if alert.tracked and alert.id not in current_ids:
            ledger.retire(alert, "withdrawn")
    ledger.close_recovered(alert for alert in current if alert not in fresh)
    for alert in current:
        if alert.is_firing:
            ledger.act(alert)
    ledger.settle(only_resolutions=not paging.is_live(run, now) and now - run.last_seen > _JUST_ENDED)
    ledger.page_then_close(fresh)
    ledger.record(news)


def resolve(
    tx: Transaction, run: Run, rules: Collection[str] | None, now: float, rival_pk: int | None = None
) -> None:
    """End the alerts of these rules, or of all, which may then fire again at the same step."""
    if not any(alert.tracked for alert in alerts.of_run(tx, run, rules)):
        return
    ledger = _Ledger(tx, run, now, rival_pk)
    for alert in ledger.alerts(rules):
        if alert.tracked:
            ending: Ending = "restarted" if ledger.predates_attempt(alert) else "recovered"
            ledger.retire(alert, "ended" if ledger.job.has_ended else ending)
    ledger.settle()


def close(tx: Transaction, run: Run, chosen: Collection[int], now: float) -> None:
    """End these alerts on a person's word. They stay tracked, so their episodes do not fire again."""
    _Ledger(tx, run, now).close(chosen)


def reopen(tx: Transaction, run: Run, incident: Incident, now: float) -> None:
    """Undo `close`, for the alerts whose episodes have not ended since."""
    closed = [alert for alert in incident.alerts if alert.ending == "closed" and alert.tracked]
    if lasting := [alert.id for alert in closed if alert.finding.resolved_step is None]:
        incidents.change(tx, incident, resolved_at=None)
        _Ledger(tx, run, now).reopen(lasting)


def withdraw(tx: Transaction, run: Run, rule: str, now: float) -> None:
    """End the alerts of a rule that no longer applies to the run."""
    _Ledger(tx, run, now).withdraw(rule)


def _episode(finding: Finding) -> tuple[str, str | None, int]:
    return finding.rule, finding.metric, finding.fired_step


def _in_step_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (finding.fired_step, -SEVERITY_ORDER[finding.severity]))


def _is_worse(one: Finding, other: Finding) -> bool:
    return SEVERITY_ORDER[one.severity] > SEVERITY_ORDER[other.severity]


def _flares_up(resolved: Alert, finding: Finding) -> bool:
    """A trainer that logs one step many times can have two episodes with the same identity."""
    is_open_again = finding.resolved_step is None and resolved.ending != "closed"
    return is_open_again or _is_worse(finding, resolved.finding)


def _carries_on(alert: Alert, finding: Finding) -> bool:
    """An engine that has lost its memory raises afresh what is firing already."""
    same = (alert.rule, alert.finding.metric, alert.finding.rank) == (
        finding.rule,
        finding.metric,
        finding.rank,
    )
    return same and alert.is_firing and alert.finding.resolved_step is None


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
    is_news = _is_worse(finding, alert.finding) if alert.ending == "closed" else finding.resolved_step is None
    reopens = not alert.is_firing and is_news
    softens = alert.is_firing and _is_worse(alert.finding, finding)
    return alert.tracked and not reopens and not softens and grouping.overlap(alert.finding, finding)


class _Ledger:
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
        return {_episode(alert.finding) for alert in theirs if alert not in superseded}

    def predates_attempt(self, alert: Alert) -> bool:
        return alert.attempt_pk != self._attempt_pk

    def superseded(self, older: Sequence[Alert]) -> list[Alert]:
        """Those whose steps this attempt has logged afresh."""
        metrics = {alert.finding.metric for alert in older if alert.finding.metric is not None}
        if self._attempt_pk is None or not metrics:
            return []
        restarts = alerts.first_steps(self._tx, self._run, self._attempt_pk, metrics)
        return [
            alert
            for alert in older
            if alert.finding.metric in restarts and restarts[alert.finding.metric] <= alert.step
        ]

    def record(self, findings: Sequence[Finding]) -> None:
        known = {
            _episode(alert.finding): alert
            for alert in self.alerts({finding.rule for finding in findings})
            if alert.tracked and not (alert.ending == "closed" and self.predates_attempt(alert))
        }
        touched: list[Alert] = []
        for finding in _in_step_order(findings):
            if self.job.is_rival:
                finding = replace(finding, message=_OF_RIVAL + finding.message)
            # The end of one failure is told before the start of the next, so that the last word is true.
            if over := [a for a in touched if a.is_firing and not grouping.overlap(a.finding, finding)]:
                self.page_then_close(over)
            alert = known.get(_episode(finding))
            alert = alert or next((one for one in known.values() if _carries_on(one, finding)), None)
            if alert is not None and not alert.is_firing and _flares_up(alert, finding):
                self.retire(alert, "recovered")
                alert = None
            if alert is None:
                alert = known[_episode(finding)] = self.open(finding)
            elif (alert.is_firing or alert.ending == "closed") and not _is_worse(alert.finding, finding):
                self.revise(alert, finding)
            else:
                continue
            self.act(alert)
            touched.append(alert)
        self.page_then_close(touched)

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
            author = f"rule {alert.rule}"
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
