"""What differs between kinds of channel. A kind is a module with these members, listed in `KINDS`."""

from collections.abc import Sequence
from typing import Any, Protocol

from stepwatch_server.alerts.kinds import slack, webhook
from stepwatch_server.alerts.wording import Announcement, TextSparkline
from stepwatch_server.store.channels import Kind
from stepwatch_server.store.outbox import Finish, Notice

Body = dict[str, Any]


class ChannelKind(Protocol):
    DRAWS_SPARKLINES: bool

    def secret_for(self, given: str | None) -> str | None:
        """The secret to store with a channel. Raises `InvalidInput` if the given one will not do."""

    def compose(self, notices: Sequence[Notice], base: str, sparkline: TextSparkline | None) -> Body:
        """One notice in full, or several as a digest. Links start with `base`."""

    def finished(self, finishes: Sequence[Finish], base: str) -> Body: ...

    def announcement(self, news: Announcement, base: str) -> Body: ...

    def simplified(self, full: Body) -> Body | None:
        """What to try once a body has been refused for its content."""

    def headers(self, secret: str | None, body: Body, content: bytes) -> dict[str, str]: ...


KINDS: dict[Kind, ChannelKind] = {"slack": slack, "webhook": webhook}
