"""`stepwatch run --recover`: doing as the server says when the program has failed."""

import signal
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from stepwatch.client import relaunch
from stepwatch.client.courier import new_writer_id
from stepwatch.client.exits import Ending
from stepwatch.client.notices import Notices, say
from stepwatch.client.relaunch import Recovery
from stepwatch.client.text import clean_name
from stepwatch.client.transport import Refused, ServerError, Transport
from stepwatch.wire import CheckIn, Orders, ProgramEnding
from stepwatch.wrapper.endings import stopping_signals
from stepwatch.wrapper.family import Family
from stepwatch.wrapper.program import Program
from stepwatch.wrapper.supervisor import Supervisor, WrapperOptions

_LOOK_SECONDS = 0.1
_ASK_SECONDS = 0.5
_ROUTINE_SECONDS = 2.0  # between looks at the program's processes, and tries to reach a server that is down
_ANSWER_SECONDS = 3.0
_KILL_SECONDS = 10.0  # the most between SIGTERM and SIGKILL
# How long a server that has gone is waited for: after a crash, and after a stop that it asked for itself.
_CRASH_PATIENCE_SECONDS = 60.0
_STOP_PATIENCE_SECONDS = 600.0


@dataclass(frozen=True)
class Policy:
    tries: int
    grace: float
    rules: Sequence[str] = ()


def supervise(program: Program, options: WrapperOptions, policy: Policy) -> int:
    """Run the program until a launch is not rolled back. Returns its exit code, never 0 for a broken run."""
    standing = CheckIn(new_writer_id(), 0, policy.tries, policy.grace, list(policy.rules))
    supervisor, launch, notices = Supervisor(program, options), Recovery(), Notices()
    first = supervisor.run._identity
    while isinstance(outcome := _Launch(program, supervisor, standing, notices).run(launch), Recovery):
        launch = outcome
        where = f"from {launch.checkpoint}" if launch.checkpoint else "with no checkpoint to go back to"
        say(f"recovery {launch.number}: launching again {where}")
        standing = msgspec.structs.replace(standing, number=launch.number)
        key = clean_name(f"recovery-{launch.number}/{first.launch}")  # the same on every node
        supervisor = Supervisor(program, options, first._replace(launch=key, launch_time=time.time()))
    return outcome


class _Launch:
    def __init__(self, program: Program, supervisor: Supervisor, standing: CheckIn, notices: Notices) -> None:
        self._program = program
        self._supervisor = supervisor
        self._run = run = supervisor.run
        self._standing = standing
        self._transport = Transport(run._settings.url, run._settings.token, timeout=_ANSWER_SECONDS)
        self._transport.clock_lead = 0.0
        self._notices = notices
        self._family = Family()
        self._watching = threading.Thread(target=self._watch, name="stepwatch-recovery", daemon=True)
        self._enrolled_launch: str | None = None
        self._ordered_at: float | None = None  # when it was told to stop the program, if it still is
        self._was_terminated = False
        self._has_ended = threading.Event()

    def run(self, launch: Recovery) -> Recovery | int:
        """Gives the next launch, or the code to exit with."""
        self._check_in()  # first, so that even an instant crash is known to be in hand
        variables = {relaunch.LIMIT_VARIABLE: str(self._standing.tries), **relaunch.variables_of(launch)}
        ending, code = self._supervisor.run_program(variables, self._on_start)
        self._has_ended.set()
        if self._watching.is_alive():
            self._watching.join()
        stop = self._run._control.stop
        stopped = Ending("stopped", str(stop) if stop else "Stopped to be rolled back", "request")
        if self._was_terminated or (self._ordered_at and ending.cause == "signal"):
            ending = ending if self._run._expected_ending else stopped
        orders = self._await_orders(ending, code)
        if orders.order == "relaunch" or self._was_terminated:
            self._family.end()
        if orders.reason:
            say(reason := f"not launching again: {orders.reason}")
            if ending.status != "failed" and not self._is_signalled:
                ending = Ending("failed", reason[0].upper() + reason[1:])
        elif orders.order == "relaunch" and ending.status == "finished":
            ending = stopped
        self._supervisor.finish(ending, code)
        if orders.order == "relaunch" and not self._is_signalled:
            return Recovery(launch.number + 1, next(iter(orders.checkpoints), None), orders.onset)
        return code or int(bool(orders.order == "relaunch" or orders.reason or orders.broken))

    @property
    def _is_signalled(self) -> bool:
        return bool(stopping_signals(self._program.signalled))

    def _on_start(self) -> None:
        self._family.add(self._program.pid)
        self._watching.start()

    def _watch(self) -> None:
        next_ask = next_routine = 0.0
        with self._notices.contain("watching for a roll-back"):
            while not self._has_ended.wait(_LOOK_SECONDS):
                now = time.monotonic()
                if is_routine := now >= next_routine:
                    next_routine = now + _ROUTINE_SECONDS
                    self._family.look()
                is_unknown = self._enrolled_launch != self._run._identity.launch
                is_asked = self._run._control.stop is not None or self._ordered_at is not None
                if (is_unknown and is_routine) or (is_asked and now >= next_ask):
                    next_ask = now + _ASK_SECONDS
                    self._obey(self._check_in())

    def _obey(self, orders: Orders | None) -> None:
        """The program is ended only on the server's present word: a verdict may come within the grace."""
        if orders is None:
            return
        if orders.order != "stop":
            self._ordered_at = None
            return
        grace, family = self._standing.grace, self._family
        self._ordered_at = self._ordered_at or time.monotonic()
        family.look()
        if time.monotonic() - self._ordered_at >= grace:
            say(f"the program has not stopped within {grace:g} s; ending it")
            self._was_terminated = True
            family.send(signal.SIGTERM)
            if not self._has_ended.wait(min(grace, _KILL_SECONDS)):
                family.send(signal.SIGKILL)
            self._has_ended.wait()

    def _await_orders(self, ending: Ending, code: int) -> Orders:
        """The program has ended. Gives "relaunch" or "exit", once every other node's has too."""
        if ending.status == "failed":
            self._supervisor.report_crash(ending, code)
        patience, began, found = self._patience(ending), time.monotonic(), None
        while True:
            is_signalled = self._is_signalled
            how: ProgramEnding = "signalled" if is_signalled else _program_ending(ending)
            # The server must have the last points, and the crash, before it can say what follows.
            orders = self._check_in(how, found) if self._run._flush(_ANSWER_SECONDS) else None
            if orders and orders.order != "wait":
                return orders
            if orders:
                patience = 2 * self._standing.grace + _STOP_PATIENCE_SECONDS
            if is_signalled or time.monotonic() - began >= patience:
                return Orders(
                    "exit", reason="no word from the server" if patience and not is_signalled else None
                )
            if orders and found is None:
                self._family.end()
                found = list(filter(relaunch.may_exist, orders.checkpoints))
                continue
            if orders is None:
                self._notices.once(
                    "waiting", f"waiting up to {patience:g} s for the server to say what follows"
                )
            time.sleep(_ASK_SECONDS / 2)

    def _patience(self, ending: Ending) -> float:
        """How long to wait for a server that has gone."""
        stop = self._run._control.stop
        if stop and stop.broken:
            return _STOP_PATIENCE_SECONDS
        # The trainer may have heard of a roll-back just before the server went, and this process not.
        is_in_doubt = ending.status == "failed" or (ending.cause == "request" and stop is None)
        return _CRASH_PATIENCE_SECONDS if is_in_doubt and self._enrolled_launch else 0.0

    def _check_in(self, ending: ProgramEnding | None = None, found: list[str] | None = None) -> Orders | None:
        """None if the server cannot be reached."""
        identity = self._run._identity
        body = msgspec.structs.asdict(self._standing) | {"ending": ending, "found": found}
        body |= {"launch": identity.launch, "launch_time": identity.launch_time, "rank": identity.rank}
        try:
            orders = msgspec.convert(
                self._transport.request("POST", f"runs/{self._run.id}/recoveries", body), Orders
            )
        except Refused as refusal:
            self._notices.once("refused", f"the program will not be rolled back: {refusal}")
            orders = Orders("exit" if ending else "carry_on")
        except (ServerError, msgspec.ValidationError):
            return None
        if orders.warning:
            self._notices.once("server", orders.warning)
        self._enrolled_launch = identity.launch
        return orders


def _program_ending(ending: Ending) -> ProgramEnding:
    if ending.status == "stopped":
        return "stopped" if ending.cause == "request" else "signalled"
    return "failed" if ending.status == "failed" else "finished"
