"""What a failure cost, over all the roll-backs that it took."""

from collections.abc import Sequence
from typing import NamedTuple

from stepwatch_server.store.recoveries import Recovery

_MIN_MARGIN = 10


class Story(NamedTuple):
    """Recoveries in a row, each after a relapse of the one before."""

    recoveries: list[Recovery]

    @property
    def relaunched(self) -> list[Recovery]:
        return [one for one in self.recoveries if one.decided_at is not None]

    @property
    def furthest_step(self) -> int | None:
        return max(
            (one.reached_step for one in self.recoveries if one.reached_step is not None), default=None
        )

    @property
    def goal_step(self) -> int | None:
        """Far enough past the failure that it would have shown again."""
        if (furthest := self.furthest_step) is None:
            return None
        onsets = (one.onset_step for one in self.recoveries if one.onset_step is not None)
        return furthest + max(_MIN_MARGIN, furthest - min(onsets, default=furthest))

    @property
    def steps_lost(self) -> int | None:
        """Those that were trained and then abandoned. Unknown where the trainer chose where to resume."""
        if not self.relaunched or any(one.checkpoint_step is None for one in self.relaunched):
            return None
        return sum(max(0, (one.reached_step or 0) - (one.checkpoint_step or 0)) for one in self.relaunched)

    @property
    def seconds_lost(self) -> float | None:
        """From the last step before the first roll-back until the run was as far again."""
        first, last = self.recoveries[0], self.recoveries[-1]
        return None if last.caught_up_at is None else last.caught_up_at - (first.reached_at or first.asked_at)


def of_run(recoveries: Sequence[Recovery]) -> list[Story]:
    """Oldest first, as are `recoveries`."""
    stories: list[Story] = []
    for recovery in recoveries:
        before = stories[-1].recoveries[-1] if stories else None
        if before and before.state == "relapsed" and before.job == recovery.job:
            stories[-1].recoveries.append(recovery)
        else:
            stories.append(Story([recovery]))
    return stories


def ending_in(recovery: Recovery, recoveries: Sequence[Recovery]) -> Story:
    return of_run([one for one in recoveries if one.pk <= recovery.pk])[-1]
