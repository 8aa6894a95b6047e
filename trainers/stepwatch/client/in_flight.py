"""Values that are on their way from a GPU. Unlike cuda.py, this loads without torch."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwatch.client.cuda import Slot


class InFlight:
    """A row's values, of which the last ones are still on their way from a GPU."""

    __slots__ = ("_slots", "on_host")

    def __init__(self, on_host: bytes, slots: "list[Slot]") -> None:
        self.on_host = on_host
        self._slots = slots

    def collect(self) -> bytes | None:
        """All the values, or None if some have not landed. Succeeds only once."""
        if not all(slot.has_landed() for slot in self._slots):
            return None
        return b"".join([self.on_host, *(slot.release() for slot in self._slots)])

    def discard(self) -> None:
        for slot in self._slots:
            slot.abandon()
