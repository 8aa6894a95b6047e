"""The ways a process ends or splits, and what each means for its open runs. Users' own hooks still run."""

import atexit
import contextlib
import dis
import functools
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType
from typing import Any, NamedTuple, NoReturn, Protocol

from stepwatch.wire import StopCause


class Ending(NamedTuple):
    status: str
    reason: str | None = None
    cause: StopCause | None = None
    is_guess: bool = False  # from an exit code alone, which a signal or a stop request explains better


class OpenRun(Protocol):
    def _begin_finish(self, ending: Ending | None) -> None: ...
    def _await_finish(self) -> None: ...
    def _expect_ending(self, ending: Ending) -> None: ...
    def _leave_to_parent(self) -> None: ...


INTERRUPTED = Ending("stopped", "Interrupted (SIGINT)", "interrupt")
_TERMINATED = Ending("stopped", "Received SIGTERM", "signal")

_open: list[OpenRun] = []
_corrections: list[tuple[int, type, Callable[[Ending], None]]] = []
_hooked = False
_finalizer_pid: int | None = None
_previous_excepthook = sys.excepthook
_last_exit: tuple[Ending | None, FrameType] | None = None  # with the program's outermost frame


def ending_of(error: BaseException | None) -> Ending | None:
    """How a run ends when `error` leaves it. None for a normal end."""
    if error is None or isinstance(error, GeneratorExit):
        return None
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    if isinstance(error, SystemExit):
        if error.code == 128 + signal.SIGTERM:
            return _TERMINATED
        if not error.code:
            return None
        # Hydra and others print a crash and then exit with 1.
        return ending_of(error.__context__) or Ending("failed", f"Exited with: {error.code}", is_guess=True)
    summary = "".join(traceback.format_exception_only(error)).strip()
    return Ending("failed", f"{summary}\n\n{''.join(traceback.format_exception(error))}")


def watch(run: OpenRun) -> None:
    """See to it that the run is finished however the process ends."""
    global _hooked, _previous_excepthook
    if run not in _open:
        _open.append(run)
    if not _hooked:
        _hooked = True
        _previous_excepthook, sys.excepthook = sys.excepthook, _on_uncaught
        sys.exit = _noting_code(sys.exit)
        atexit.register(_on_exit)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=_after_fork)
    _hook_worker_exit()
    _hook_sigterm()


def forget(run: OpenRun) -> None:
    with contextlib.suppress(ValueError):
        _open.remove(run)
    if not _open:
        _unhook_sigterm()


def if_uncaught(error: BaseException, correct: Callable[[Ending], None]) -> None:
    """Call `correct` should `error` go on to end the process, as after `finally: run.finish()`."""
    # Only its id is kept: the error itself would keep every tensor of its frames alive.
    _corrections.append((id(error), type(error), correct))
    del _corrections[:-16]


@contextlib.contextmanager
def sigterm_deferred() -> Iterator[None]:
    """A process often gets two: Slurm signals all of a job, and a launcher in it passes its own on."""
    handler = signal.getsignal(signal.SIGTERM)
    if not (_is_main_thread() and callable(handler)):
        yield
        return
    received: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, handler)
        if received:
            signal.raise_signal(signal.SIGTERM)


def _expect_in_all(ending: Ending) -> None:
    for run in _open.copy():
        run._expect_ending(ending)


@sigterm_deferred()
def _finish_all(ending: Ending | None) -> None:
    runs = _open.copy()
    for run in runs:
        run._begin_finish(ending)
    for run in runs:  # side by side, so that many runs take no longer than one
        run._await_finish()


def _noting_code(sys_exit: Callable[[Any], NoReturn]) -> Any:
    """Python shows SystemExit to no hook, so `sys.exit` itself has to tell us its code."""

    @functools.wraps(sys_exit)
    def noting_exit(code: Any = None, /) -> NoReturn:
        global _last_exit
        try:
            sys_exit(code)
        except SystemExit as error:
            if _open and _is_main_thread():
                *_, (outermost, _) = traceback.walk_stack(sys._getframe())
                _last_exit = ending_of(error), outermost
            raise

    return noting_exit


def _on_exit() -> None:
    ending, outermost = _last_exit or (None, None)
    # A program that caught the SystemExit has since come to a normal return.
    if outermost and dis.opname[outermost.f_code.co_code[outermost.f_lasti]].startswith("RETURN"):
        ending = None
    _finish_all(ending)


def _on_uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    global _last_exit
    try:
        _previous_excepthook(kind, error, trace)
    finally:
        # At an interactive prompt an error ends nothing.
        if not hasattr(sys, "ps1") and (ending := ending_of(error)):
            _last_exit = None
            _expect_in_all(ending)  # and finish at exit, since the user's exit hooks may yet log
            for error_id, error_type, correct in _corrections:
                if (error_id, error_type) == (id(error), kind):
                    correct(ending)


def _hook_worker_exit() -> None:
    """multiprocessing's children catch their own errors, and forked ones skip atexit."""
    global _finalizer_pid
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process() and _finalizer_pid != os.getpid():
        from multiprocessing.util import Finalize

        _finalizer_pid = os.getpid()
        callers = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        Finalize(None, _on_worker_exit, [next(filter(_runs_worker, callers), None)], exitpriority=0)
        traceback.print_exc = _noting_worker_error(traceback.print_exc)


def _runs_worker(frame: FrameType) -> bool:
    return (frame.f_globals.get("__name__"), frame.f_code.co_name) == (
        "multiprocessing.process",
        "_bootstrap",
    )


def _noting_worker_error(print_exc: Callable[..., None]) -> Any:
    """Newer Pythons print a worker's error and forget it before any exit hook runs."""

    @functools.wraps(print_exc)
    def noting_print(*args: Any, **kwargs: Any) -> None:
        print_exc(*args, **kwargs)
        if _runs_worker(sys._getframe(1)) and (ending := ending_of(sys.exc_info()[1])):
            _expect_in_all(ending)

    return noting_print


def _on_worker_exit(bootstrap: FrameType | None) -> None:
    ending = ending_of(sys.exc_info()[1])
    if ending is None and bootstrap and (code := bootstrap.f_locals.get("exitcode")):
        ending = _last_exit[0] if _last_exit else ending_of(SystemExit(code))
    _finish_all(ending)


class _SigtermHandler:
    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if not callable(self.previous) and signal.getsignal(number) is self:
            _finish_all(_TERMINATED)
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
            return
        # Another handler, set before or after this one, ends the process: it may save a checkpoint first.
        _expect_in_all(_TERMINATED)
        if callable(self.previous):
            self.previous(number, frame)


def _hook_sigterm() -> None:
    current = signal.getsignal(signal.SIGTERM)  # None for a handler in C, which could not be chained
    if (
        _is_main_thread()
        and current not in (None, signal.SIG_IGN)
        and not isinstance(current, _SigtermHandler)
    ):
        signal.signal(signal.SIGTERM, _SigtermHandler(current))


def _unhook_sigterm() -> None:
    current = signal.getsignal(signal.SIGTERM)
    if _is_main_thread() and isinstance(current, _SigtermHandler):
        signal.signal(signal.SIGTERM, current.previous)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _after_fork() -> None:
    global _last_exit
    _last_exit = None
    _corrections.clear()
    for run in _open:
        run._leave_to_parent()
    _unhook_sigterm()  # a pool ends its workers with SIGTERM, and expects them to go at once
