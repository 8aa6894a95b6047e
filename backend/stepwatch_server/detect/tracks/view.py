"""The whole run, as tests and rules may see it."""

from stepwatch_server.detect.profile import Profile
from stepwatch_server.detect.tracks.track import Track


class RunView:
    def __init__(self) -> None:
        self.by_role: dict[str, list[Track]] = {}
        self.by_metric: dict[str, Track] = {}
        self.side: list[Track] = []  # series that only `every_series` rules judge, such as other ranks'
        self.settings: dict[str, float] = {}
        self.profile: Profile = "supervised"

    def tracks(self, *roles: str) -> list[Track]:
        """The series in these roles that have had a sample, earlier roles first."""
        return [track for role in roles for track in self.by_role.get(role, ()) if track.logged]

    def first(self, *roles: str) -> Track | None:
        """The first series in these roles that has had a finite sample."""
        for role in roles:
            for track in self.by_role.get(role, ()):
                if track.count:
                    return track
        return None

    def setting(self, key: str, role: str | None = None) -> float | None:
        """A config value, unless the run logs it as a metric in `role`."""
        track = self.first(role) if role else None
        return track.last if track else self.settings.get(key)
