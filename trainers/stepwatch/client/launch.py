"""Working out which processes belong together: the ranks of one launch, and a run's worker processes."""

import datetime
import json
import os
import re
import socket
import sys
import time
import uuid
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from stepwatch import limits
from stepwatch.client.notices import Notices
from stepwatch.client.text import clean_name, digest

_PARENT_VARIABLE = "STEPWATCH_PARENT_RUN"
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_LOCAL_RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

# How often this process has opened each run, under None for runs without an id. Ranks count alike.
_opened: Counter[tuple[str, str | None]] = Counter()


Description = dict[str, str]


class Identity(NamedTuple):
    run_id: str
    rank: int
    launch: str | None  # None joins the run's newest attempt
    launch_time: float | None
    is_guest: bool = False  # adds points only: the run's description, heartbeat and status are another's


class _Offer(NamedTuple):
    identity: Identity
    description: Description
    script: str
    pid: int
    rank_in_environment: int


def describe(**arguments: object) -> Description:
    """Digests of the arguments given to `init`. A child whose own differ means another run, as in a sweep."""
    texts = {name: repr(value) for name, value in arguments.items() if value is not None}
    return {name: digest(re.sub(r" at 0x[0-9a-f]+", "", text), 8) for name, text in texts.items()}


def identify(run_id: str | None, description: Description, notices: Notices) -> Identity:
    """Which run and attempt a call to `init` belongs to."""
    rank = current_rank()
    if inherited := _inherited(run_id, description, rank):
        return inherited
    job = _job_key(notices)
    earlier = _opened[job, run_id]
    _opened[job, run_id] += 1
    requeues, restarts = _first_number("SLURM_RESTART_COUNT"), _first_number("TORCHELASTIC_RESTART_COUNT")
    launch = f"{job}/restart-{requeues}.{restarts}" if requeues or restarts else job
    if run_id is None:
        run_id = digest(f"{job}/{_script()}/{earlier}", 12)
    elif earlier:
        launch = f"{launch}/{earlier + 1}"
    return Identity(run_id, rank, clean_name(launch), time.time())


def offer_to_children(identity: Identity, description: Description) -> None:
    """Let processes started from here find the run."""
    offer = _Offer(identity, description, _script(), os.getpid(), _rank_in_environment())
    os.environ[_PARENT_VARIABLE] = json.dumps(offer)


def withdraw_offer(identity: Identity) -> None:
    offer = _offer()
    if offer and offer.pid == os.getpid() and offer.identity == identity:
        del os.environ[_PARENT_VARIABLE]


def _offer() -> _Offer | None:
    try:
        identity, *rest = json.loads(os.environ[_PARENT_VARIABLE])
        return _Offer(Identity(*identity), *rest)
    except (KeyError, TypeError, ValueError):
        return None


def _inherited(run_id: str | None, description: Description, rank: int) -> Identity | None:
    offer = _offer()
    if offer is None or offer.pid == os.getpid():
        return None
    parent = offer.identity
    if process_group() is None and rank == offer.rank_in_environment:
        rank = parent.rank  # a plain worker, whose parent may know its rank only from its process group
    # Lightning starts the other ranks by running the script again, and a name may hold the time.
    is_rerun = _is_reimporting_main() or (rank != parent.rank and _script() == offer.script)
    is_same_run = run_id == parent.run_id if run_id else description.items() <= offer.description.items()
    if not is_rerun and not is_same_run:
        return None
    return parent._replace(rank=rank, is_guest=parent.is_guest or rank == parent.rank)


def _script() -> str:
    return Path(sys.argv[0]).name if sys.argv else ""


def _is_reimporting_main() -> bool:
    """A spawned worker runs its parent's script again, top-level `init` and all."""
    multiprocessing = sys.modules.get("multiprocessing")
    return multiprocessing is not None and getattr(multiprocessing.current_process(), "_inheriting", False)


def process_group() -> Any:
    """`torch.distributed` if this process has joined a group. Never imports torch."""
    distributed = sys.modules.get("torch.distributed")
    return (
        distributed if distributed and distributed.is_available() and distributed.is_initialized() else None
    )


def current_rank() -> int:
    return int(group.get_rank()) if (group := process_group()) else _rank_in_environment()


def _rank_in_environment() -> int:
    return _first_number(*_RANK_VARIABLES, "LOCAL_RANK", "SLURM_PROCID")


def local_rank() -> int:
    return _first_number(*_LOCAL_RANK_VARIABLES)


def _first_number(*variables: str) -> int:
    for variable in variables:
        value = os.environ.get(variable, "")
        if value.isdecimal() and int(value) <= limits.MAX_RANK:
            return int(value)
    return 0


def _job_key(notices: Notices) -> str:
    """The same on every rank and after a restart, and different for the next job."""
    env = os.environ
    if chosen := env.get("STEPWATCH_LAUNCH"):
        return chosen
    if "TORCHELASTIC_RUN_ID" in env:
        return f"torchrun-{_torchrun_key(notices)}"
    if _is_one_of_slurm_tasks():
        return _slurm_key()
    if "PMIX_NAMESPACE" in env and _first_number("OMPI_COMM_WORLD_SIZE") > 1:
        return f"mpi-{env['PMIX_NAMESPACE']}"
    if (group := process_group()) and group.get_world_size() > 1:
        return f"group-{_agree_on_key(group.distributed_c10d._get_default_store())}"
    if _first_number("WORLD_SIZE") > 1 and "MASTER_ADDR" in env:
        return f"group-{_key_of_group_by_address(notices)}"
    return f"process-{uuid.uuid4().hex[:16]}"


def _is_one_of_slurm_tasks() -> bool:
    """Programs run one after another by a batch script or a shell share a job id, but no launch."""
    env = os.environ
    if "SLURM_JOB_ID" not in env or "SLURM_PROCID" not in env:
        return False
    is_batch_script = "SLURM_TASKS_PER_NODE" in env and "SLURM_STEP_NUM_TASKS" not in env
    return not is_batch_script and env.get("SLURM_STEP_NUM_TASKS", env.get("SLURM_NTASKS")) != "1"


def _slurm_key() -> str:
    parts = (os.environ.get(f"SLURM_{part}") for part in ("CLUSTER_NAME", "JOB_ID", "STEP_ID"))
    return "-".join(["slurm", *filter(None, parts)])


def _torchrun_key(notices: Notices) -> str:
    """torchrun's own id is "none" or a user's constant unless torchrun made it up, so it may need more."""
    env = os.environ
    run_id = env["TORCHELASTIC_RUN_ID"]
    if _UUID.fullmatch(run_id):
        return run_id
    if not _is_single_node() and env.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        from torch.distributed import TCPStore  # type: ignore[attr-defined]

        patience = datetime.timedelta(seconds=10)
        return _agree_on_key(TCPStore(env["MASTER_ADDR"], int(env["MASTER_PORT"]), timeout=patience))
    if _is_single_node():
        return _parent_process_key()  # not the port: it may change with a restart
    return run_id if run_id != "none" else _key_of_group_by_address(notices)


def _key_of_group_by_address(notices: Notices) -> str:
    env = os.environ
    address = f"{env.get('MASTER_ADDR')}:{env.get('MASTER_PORT')}"
    if _is_single_node() or env.get("MASTER_ADDR") in ("localhost", "127.0.0.1", "::1"):
        return f"{address}-{_parent_process_key()}"
    if "SLURM_JOB_ID" in env:
        return f"{address}-{_slurm_key()}"
    notices.once(
        "launch",
        f"this launch cannot be told from the next one at {address}. Call init() after "
        "init_process_group(), or set STEPWATCH_LAUNCH to a new value for each launch.",
    )
    return address


def _is_single_node() -> bool:
    return "WORLD_SIZE" in os.environ and os.environ["WORLD_SIZE"] == os.environ.get("LOCAL_WORLD_SIZE")


def _agree_on_key(store: Any) -> str:
    """The first rank to ask sets the key. No rank waits for another, so any subset of them may call init."""
    return str(store.compare_set("stepwatch/launch", "", uuid.uuid4().hex[:16]).decode())


def _parent_process_key() -> str:
    parent = os.getppid()
    try:
        # Containers repeat host names and process ids; the start time tells them apart.
        started = Path(f"/proc/{parent}/stat").read_text().rpartition(")")[2].split()[19]
    except (OSError, IndexError):
        started = ""
    return digest(f"{socket.gethostname()}/{parent}/{started}", 16)
