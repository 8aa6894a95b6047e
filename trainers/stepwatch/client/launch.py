"""Which run and attempt a process belongs to: as a rank, as a worker, or inside `stepwatch run`."""

import os
import re
import socket
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import msgspec

from stepwatch.client import launchers, processes
from stepwatch.client.launchers import LaunchedJob, process_group
from stepwatch.client.notices import Notices
from stepwatch.client.text import clean_name, digest

_PARENT_VARIABLE = "STEPWATCH_PARENT_RUN"
_INHERITED_OFFER = os.environ.get(_PARENT_VARIABLE)

# How often this process has opened each run of each job. Ranks run the same program, and so count alike.
_opened: Counter[tuple[str, str]] = Counter()


Description = dict[str, str]


class Identity(NamedTuple):
    run_id: str
    rank: int
    launch: str | None  # None joins the run's newest attempt
    launch_time: float | None
    is_guest: bool = False  # adds points only: the run's description, heartbeat and status are another's
    wrapper: str | None = None  # the inbox of the `stepwatch run` that keeps the heartbeat and the status
    given: tuple[str, ...] = ()  # the labels on that command's line, which outrank the program's own


class _Offer(msgspec.Struct):
    """Left in the environment, and so inherited by workers, but also by whole jobs submitted from here."""

    identity: Identity
    description: Description
    script: str
    command: str  # a digest
    host: str
    pid: int
    process: str
    rank_in_environment: int
    batch_job: str
    inbox: str | None = None  # set by `stepwatch run`
    restart: str = ""

    @property
    def maker_is_gone(self) -> bool:
        return self.host == socket.gethostname() and processes.key_of(self.pid) != self.process


def describe(**arguments: object) -> Description:
    """Digests of the arguments given to `init`. A child whose own differ means another run, as in a sweep."""
    texts = {name: repr(value) for name, value in arguments.items() if value is not None}
    return {name: digest(re.sub(r" at 0x[0-9a-f]+", "", text), 8) for name, text in texts.items()}


def identify(run_id: str | None, description: Description, notices: Notices) -> Identity:
    """Which run and attempt a call to `init` belongs to."""
    offer = _offer()
    if offer and offer.inbox:
        return _inside_wrapper(offer, run_id, description, notices)
    if offer and offer.process != processes.key_of(os.getpid()):
        return _as_child(offer, run_id, description, notices)
    return identify_afresh(run_id, description, notices)


def identify_afresh(run_id: str | None, description: Description, notices: Notices) -> Identity:
    """The same, for a process that is no part of its parent's attempt."""
    job = launchers.current_job(notices)
    subject = _subject(run_id, description if job.may_be_packed else {})
    launch = job.key + _restart(run_id)
    repeat = _repeat(job, launch, subject)
    run_id = run_id or digest(f"{job.key}/{subject}{repeat}", 12)
    return Identity(run_id, launchers.current_rank(), clean_name(launch + repeat), time.time())


def offer_to_children(identity: Identity, description: Description) -> None:
    """Let processes started from here find the run."""
    os.environ[_PARENT_VARIABLE] = msgspec.json.encode(_new_offer(identity, description)).decode()


def wrapper_variables(identity: Identity, inbox: Path, given_id: str | None) -> dict[str, str]:
    """What `stepwatch run` adds to its program's environment, so that a client in there joins."""
    offer = _new_offer(identity, {})
    offer.inbox, offer.restart = str(inbox), _restart(given_id)
    return {_PARENT_VARIABLE: msgspec.json.encode(offer).decode()}


def withdraw_offer(identity: Identity) -> None:
    offer = _offer()
    if offer and offer.pid == os.getpid() and offer.identity == identity:
        del os.environ[_PARENT_VARIABLE]
        if identity.wrapper and _INHERITED_OFFER:  # the wrapper's, for this program's next init
            os.environ[_PARENT_VARIABLE] = _INHERITED_OFFER


def _subject(run_id: str | None, description: Description) -> str:
    """What tells a run from the others of its job. Never the config, which may differ by rank."""
    labels = [description[field] for field in ("project", "name") if field in description]
    return run_id or "/".join([_script(), *labels])


def _restart(run_id: str | None) -> str:
    return launchers.restart(f"{_script()}/{run_id}")


def _repeat(job: LaunchedJob, launch: str, subject: str) -> str:
    """Empty, unless an earlier program of this task, or an earlier `init` of this one, opened the same."""
    programs = launchers.turn(launch, subject) if job.takes_turns else 0
    calls = _opened[job.key, subject]
    _opened[job.key, subject] += 1
    return f"/{programs + 1}.{calls + 1}" if programs or calls else ""


def _as_child(offer: _Offer, run_id: str | None, description: Description, notices: Notices) -> Identity:
    parent, rank = offer.identity, launchers.current_rank()
    is_same_script = _script() == offer.script
    is_same_run = run_id == parent.run_id if run_id else description.items() <= offer.description.items()
    if launchers.batch_job() == offer.batch_job:
        if process_group() is None and rank == offer.rank_in_environment:
            rank = parent.rank  # a plain worker, whose parent may know its rank only from its process group
        joined = parent._replace(rank=rank, is_guest=parent.is_guest or rank == parent.rank)
        # Lightning starts the other ranks by running the script again, and a name may hold the time.
        if _is_reimporting_main() or (rank != parent.rank and is_same_script):
            return joined
        is_relaunch = _command() == offer.command or (is_same_script and run_id is not None)
        if is_same_run and (_is_pool_worker() or not (is_relaunch or offer.maker_is_gone)):
            return joined
    # A job that starts itself again carries on its run, in an attempt of its own.
    return identify_afresh(parent.run_id if is_same_run and is_same_script else run_id, description, notices)


def _inside_wrapper(
    offer: _Offer, run_id: str | None, description: Description, notices: Notices
) -> Identity:
    wrapper = offer.identity
    if run_id not in (None, wrapper.run_id):
        notices.once("wrapper", f"this is run {run_id}; to make it one with `stepwatch run`, pass that --id")
        return identify_afresh(run_id, description, notices)
    inbox = offer.inbox if offer.inbox and Path(offer.inbox).is_dir() else None
    # A job that `srun` got from a login node is the wrapper's. One that was only submitted from there is not.
    if launchers.batch_job() != offer.batch_job and (offer.batch_job or not inbox):
        return identify_afresh(wrapper.run_id, description, notices)
    restart = _restart(run_id)
    launch = f"{wrapper.launch}{'' if restart == offer.restart else restart}"
    repeat = _repeat(LaunchedJob(str(wrapper.launch), takes_turns=True), launch, _subject(run_id, {}))
    if repeat and not run_id:  # a sweep, of which only the first trial can be the wrapper's run
        return identify_afresh(None, description, notices)
    launch = clean_name(launch + repeat)
    # Never later than the wrapper's own time for this attempt, or the server would take it for a relaunch.
    began = wrapper.launch_time
    if launch != wrapper.launch:
        began = (None if repeat else processes.own_start_time()) or time.time()
    return Identity(
        wrapper.run_id, launchers.current_rank(), launch, began, wrapper=inbox, given=wrapper.given
    )


def _new_offer(identity: Identity, description: Description) -> _Offer:
    return _Offer(
        identity,
        description,
        _script(),
        _command(),
        socket.gethostname(),
        os.getpid(),
        processes.key_of(os.getpid()),
        launchers.rank_in_environment(),
        launchers.batch_job(),
    )


def _offer() -> _Offer | None:
    try:
        return msgspec.json.decode(os.environ[_PARENT_VARIABLE], type=_Offer)
    except (KeyError, ValueError):
        return None


def _script() -> str:
    return clean_name(Path(sys.argv[0]).name) if sys.argv else ""


def _command() -> str:
    return digest(repr([_script(), *sys.argv[1:]]), 8)


def _is_pool_worker() -> bool:
    """Forked, or started by multiprocessing: its command line is its parent's, but it is no relaunch."""
    multiprocessing = sys.modules.get("multiprocessing")
    return bool(_opened) or (multiprocessing is not None and multiprocessing.parent_process() is not None)


def _is_reimporting_main() -> bool:
    """A spawned worker runs its parent's script again, top-level `init` and all."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and getattr(multiprocessing.current_process(), "_inheriting", False)
