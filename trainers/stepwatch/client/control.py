"""Requests from a person or a rule to the trainer: stop, or save a checkpoint."""

import json
import threading
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any

from stepwatch.client.agreement import Agreement
from stepwatch.client.notices import Notices, say


@dataclass(frozen=True)
class Request:
    """`action` is "stop" or "checkpoint"; `by` is the person or rule that asked.

    `broken` marks a stop after which the weights are not worth saving: a rule's, or one for a roll-back.
    """

    action: str
    by: str
    reason: str
    broken: bool = False

    def __str__(self) -> str:
        return f"{self.action.capitalize()} requested by {self.by}" + (
            f": {self.reason}" if self.reason else ""
        )


class Control:
    """Written by the sender's thread and read by the trainer's, without locks."""

    def __init__(self, notices: Notices) -> None:
        self.stop: Request | None = None
        self.stop_heeded = False  # a run that never looked, and ran to its end, has simply finished
        self.checkpoints_asked = 0
        self.checkpoints_done = 0
        self.notices = notices
        self.is_quiet = False  # a wrapper leaves the telling to a client inside
        self.together = Together(self, "together")
        self._seen: set[object] = set()
        self._stop_id: object = None
        self._callbacks: list[Callable[[Request], object]] = []

    def add_callback(self, callback: Callable[[Request], object]) -> None:
        self._callbacks.append(callback)

    def receive(self, requests: list[dict[str, Any]]) -> None:
        """The server repeats its open requests in every reply; each counts once. One that is gone is void."""
        if self.stop and not self.stop_heeded and all(fields["id"] != self._stop_id for fields in requests):
            self._say("the request to stop has been withdrawn")
            self._seen -= {
                self._stop_id,
                *(fields["id"] for fields in requests if fields["action"] == "stop"),
            }
            self.stop = None
        for fields in requests:
            if fields["id"] in self._seen:
                continue
            self._seen.add(fields["id"])
            by, reason = fields.get("by") or "someone", fields.get("reason") or ""
            request = Request(fields["action"], by, reason, bool(fields.get("broken")))
            self._say(str(request))
            if request.action == "stop":
                if self.stop is None or request.broken > self.stop.broken:
                    self.stop, self._stop_id = request, fields["id"]
                self.stop_heeded |= bool(self._callbacks)
            elif request.action == "checkpoint":
                self.checkpoints_asked += 1
            if self._callbacks:
                # On a thread of their own: a callback that saves for minutes must not hold up heartbeats.
                threading.Thread(target=self._call_back, args=(request,), daemon=True).start()

    def _say(self, text: str) -> None:
        if not self.is_quiet:
            say("".join(character if character.isprintable() else " " for character in text))

    def _call_back(self, request: Request) -> None:
        for callback in self._callbacks:
            with self.notices.contain("an on_request callback"):
                callback(request)


class Together:
    """Requests as all ranks see them: each rank's nth call gets the same answer."""

    def __init__(
        self, control: Control, topic: str, ranks: int | None = None, look_seconds: float = 0
    ) -> None:
        self._control = control
        self._stops = Agreement(f"{topic}/stop", control.notices, ranks, look_seconds)
        self._checkpoints = Agreement(f"{topic}/checkpoint", control.notices, ranks, look_seconds)
        self._has_stopped = False
        self._checkpoints_agreed = control.checkpoints_done

    def stop(self) -> bool:
        control = self._control
        heard = json.dumps(astuple(control.stop)) if control.stop else None
        if not self._has_stopped and (agreed := self._stops.reach(heard)):
            # A rank that has not heard the request itself may be the first to report why the run ended.
            control.stop = Request(*json.loads(agreed))
            self._has_stopped = control.stop_heeded = True
        return self._has_stopped

    def checkpoint(self) -> bool:
        """True once per request, whichever rank heard of it first."""
        control = self._control
        asked = control.checkpoints_asked
        if agreed := self._checkpoints.reach(str(asked) if asked > self._checkpoints_agreed else None):
            self._checkpoints_agreed = int(agreed)
            control.checkpoints_done = max(control.checkpoints_done, int(agreed))
        return bool(agreed)
