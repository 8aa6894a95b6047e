"""A job: the wrappers that were started together, through all the launches that they make."""

from dataclasses import dataclass

from stepwatch_server.store import recoveries, runs
from stepwatch_server.store.recoveries import Recovery, Wrapper
from stepwatch_server.store.runs import Run
from stepwatch_server.store.transaction import Reader


@dataclass
class Job:
    wrappers: list[Wrapper]
    recoveries: list[Recovery]  # oldest first

    @property
    def foremost(self) -> Wrapper:
        """Nodes relaunch one by one, and the first speaks for the job."""
        return max(self.wrappers, key=lambda wrapper: (wrapper.number, wrapper.attempt_pk))

    @property
    def has_lost_a_node(self) -> bool:
        """Whether a program of the latest launch has ended. With no roll-back asked, its wrapper has left."""
        return any(one.ending and one.number == self.foremost.number for one in self.wrappers)

    @property
    def tries_used(self) -> int:
        relaunched = (one for one in self.recoveries if one.decided_at is not None)
        return sum(one.person is None and one.state != "cancelled" for one in relaunched)

    def numbered(self, number: int) -> Recovery | None:
        """One that came to nothing leaves its number to the next."""
        return next((one for one in reversed(self.recoveries) if one.number == number), None)

    @property
    def last(self) -> Recovery | None:
        """The recovery that began the latest launch."""
        return self.numbered(self.foremost.number)

    @property
    def next(self) -> Recovery | None:
        """The recovery that has been asked of the latest launch."""
        return self.numbered(self.foremost.number + 1)


def by_key(reader: Reader, run: Run) -> dict[int, Job]:
    found: dict[int, Job] = {}
    for wrapper in recoveries.wrappers_of(reader, run):
        found.setdefault(wrapper.job, Job([], [])).wrappers.append(wrapper)
    for recovery in recoveries.of_run(reader, run) if found else ():
        found[recovery.job].recoveries.append(recovery)
    return found


def current(reader: Reader, run: Run) -> Job | None:
    """The job of the newest attempt, if that is under `--recover`."""
    if not (jobs := by_key(reader, run)):
        return None
    newest = runs.attempts_of(reader, run)[-1]
    return next((job for job in jobs.values() if job.foremost.attempt_pk == newest.pk), None)
