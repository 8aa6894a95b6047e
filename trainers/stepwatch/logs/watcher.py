"""Watches a folder: finds its runs and sends their rows as they are written."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from watchdog import events
from watchdog.observers import Observer

from stepwatch.filesystems import network_filesystem
from stepwatch.logs.discovery import FileGroup, SourceKind, could_be_log, groups_at
from stepwatch.logs.files import modified
from stepwatch.logs.following import Follower
from stepwatch.logs.sink import Options
from stepwatch.logs.upload import Destination

POLL_SECONDS = 2.0
# Notifications can be lost: the kernel's queue overflows, and a share may be mounted below the folder.
_SWEEP_SECONDS = 10.0
_GATHER_SECONDS = 0.05
_TURN_SECONDS = 1.0
_REST_PER_SECOND_SCANNING = 4


class _Changes(events.FileSystemEventHandler):
    """What watchdog's thread has noticed since it was last asked."""

    KINDS = (
        *(events.FileModifiedEvent, events.FileCreatedEvent, events.FileMovedEvent, events.FileDeletedEvent),
        *(events.DirCreatedEvent, events.DirMovedEvent),
    )

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._paths: set[Path] = set()
        self._tree_changed = False

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        paths = [Path(os.fsdecode(path)) for path in (event.src_path, event.dest_path) if path]
        may_concern_a_run = event.is_directory or any(could_be_log(path.name) for path in paths)
        with self._lock:
            self._paths.update(paths)
            self._tree_changed |= may_concern_a_run and event.event_type != events.EVENT_TYPE_MODIFIED

    def take(self) -> tuple[set[Path], bool]:
        with self._lock:
            taken = self._paths, self._tree_changed
            self._paths, self._tree_changed = set(), False
        return taken


class LogWatcher:
    """`root` is a folder or one log. The files are the buffer: while the server is down, it waits."""

    def __init__(
        self,
        root: Path,
        options: Options,
        destination: Destination,
        say: Callable[[str], None],
        exclude: Sequence[str] = (),
    ) -> None:
        self._root = root.absolute()
        self._is_folder = root.is_dir()
        self._new_follower = partial(Follower, options, destination, say)
        self._say = say
        self._exclude = exclude
        self._groups: dict[tuple[SourceKind, str], FileGroup] = {}
        self._followers: dict[tuple[SourceKind, str], Follower] = {}
        self._due: set[tuple[SourceKind, str]] = set()
        self._next_scan = 0.0

    def run(self, stop: threading.Event, poll_seconds: float | None = None) -> None:
        """Until `stop` is set. `poll_seconds` turns notifications off."""
        if poll_seconds is None and (kind := network_filesystem(self._root)):
            self._say(f"{self._root} is on {kind}, so it is polled every {POLL_SECONDS:g} s")
            poll_seconds = POLL_SECONDS
        changes = _Changes()
        with self._notifying(changes, is_wanted=poll_seconds is None) as is_notified:
            self._loop(stop, changes, _SWEEP_SECONDS if is_notified else poll_seconds or POLL_SECONDS)
        self.sweep()

    def sweep(self) -> None:
        """Look for new runs, and read on in all of them."""
        self._scan()
        self._visit_due()
        deadline = time.monotonic() + _SWEEP_SECONDS
        while self._due and time.monotonic() < deadline:
            time.sleep(_GATHER_SECONDS)
            self._visit_due()

    def _loop(self, stop: threading.Event, changes: _Changes, sweep_seconds: float) -> None:
        next_sweep, is_sweep_due = 0.0, True
        while not stop.is_set():
            paths, tree_changed = changes.take()
            touched = {
                key for key, group in self._groups.items() if paths and not paths.isdisjoint(group.paths)
            }
            # Which run a file belongs to can depend on its first line.
            got_first_line = any(key[0] is SourceKind.TEXT and self._is_blank(key) for key in touched)
            is_sweep_due |= tree_changed or got_first_line or time.monotonic() >= next_sweep
            if is_sweep_due and time.monotonic() >= self._next_scan:
                self._scan()
                next_sweep, is_sweep_due = time.monotonic() + sweep_seconds, False
            self._due |= touched
            self._visit_due(_TURN_SECONDS)
            time.sleep(_GATHER_SECONDS)

    def _is_blank(self, key: tuple[SourceKind, str]) -> bool:
        return key[1].endswith(".csv") and not self._followers[key].has_runs

    @contextmanager
    def _notifying(self, changes: _Changes, is_wanted: bool) -> Iterator[bool]:
        observer = Observer()
        if is_wanted:
            folder = self._root if self._is_folder else self._root.parent
            try:
                observer.schedule(
                    changes, str(folder), recursive=self._is_folder, event_filter=[*changes.KINDS]
                )
                observer.start()
            except OSError as error:
                self._say(f"No notifications ({error.strerror}), so polling every {POLL_SECONDS:g} s")
        try:
            yield observer.is_alive()
        finally:
            if observer.is_alive():
                observer.stop()
                observer.join()

    def _scan(self) -> None:
        started = time.monotonic()
        groups = groups_at(self._root, self._is_folder, self._exclude)
        # By the real path, like the run's id: a link may be pointed at another log.
        self._groups = {(group.kind, os.path.realpath(group.home)): group for group in groups}
        # A follower whose files are gone may come back; its ledger remembers all that matters.
        self._followers = {key: self._followers.get(key) or self._new_follower() for key in self._groups}
        self._due = set(self._groups)
        self._next_scan = time.monotonic() + _REST_PER_SECOND_SCANNING * (time.monotonic() - started)

    def _visit_due(self, seconds: float = math.inf) -> None:
        """The most recently written first, and new ones for a while only, so history holds up no live run."""
        deadline = time.monotonic() + seconds
        self._due &= self._groups.keys()
        for key in sorted(self._due, key=lambda key: -modified(self._groups[key].paths[-1])):
            follower = self._followers[key]
            if follower.is_new and time.monotonic() > deadline:
                continue
            if follower.visit(self._groups[key]):
                self._due.remove(key)
