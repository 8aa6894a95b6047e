"""Which channels an alert is for, and which alerts a silence covers."""

from collections.abc import Collection, Iterable, Sequence

from stepwatch_server.detect.finding import SEVERITY_ORDER
from stepwatch_server.store import incidents, silences
from stepwatch_server.store.alerts import Alert
from stepwatch_server.store.channels import Channel
from stepwatch_server.store.runs import QUIET_SOURCES, Run
from stepwatch_server.store.transaction import Reader


class Routes:
    """For some runs, at one moment."""

    def __init__(
        self, reader: Reader, channels: Sequence[Channel], run_pks: Collection[int], now: float
    ) -> None:
        self.channels = channels
        self._silences = silences.active(reader, now)
        self._tags = incidents.tags_of(reader, run_pks) if any(channel.tags for channel in channels) else {}

    def leads_to(self, channel: Channel, run: Run, alert: Alert) -> bool:
        is_grave = SEVERITY_ORDER[alert.severity] >= SEVERITY_ORDER[channel.min_severity]
        return is_grave and self.hears_of(channel, run)

    def hears_of(self, channel: Channel, run: Run) -> bool:
        return (
            run.source not in QUIET_SOURCES
            and (not channel.projects or run.project in channel.projects)
            and (not channel.owners or run.owner in channel.owners)
            and (not channel.tags or any(tag in channel.tags for tag in self._tags[run.pk]))
        )

    def channels_for(self, run: Run, alert: Alert) -> list[Channel]:
        return [channel for channel in self.channels if self.leads_to(channel, run, alert)]

    def audible(self, run: Run, alerts: Iterable[Alert]) -> list[Alert]:
        return [alert for alert in alerts if not self.is_silenced(run, alert.rule)]

    def is_silenced(self, run: Run, rule: str | None) -> bool:
        """With no rule, only a silence of the whole run counts."""
        return any(silence.covers(run, rule) for silence in self._silences)
