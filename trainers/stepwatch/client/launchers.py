"""What the launcher, whichever it is, tells a process: its rank, its job, and which try of that job it is."""

import os
import re
import sys
import tempfile
import uuid
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from stepwatch import limits
from stepwatch.client import processes, slurm, spool, torchrun
from stepwatch.client.notices import Notices
from stepwatch.client.text import digest

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_LOCAL_RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
_BATCH_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class LaunchedJob(NamedTuple):
    key: str  # the same on every rank and after a restart, and different for the next job
    takes_turns: bool = False  # each rank may be a shell that runs several programs
    may_be_packed: bool = False  # its tasks may be separate trainings


def process_group() -> Any:
    """`torch.distributed` if this process has joined a group. Never imports torch."""
    distributed = sys.modules.get("torch.distributed")
    return (
        distributed if distributed and distributed.is_available() and distributed.is_initialized() else None
    )


def current_rank() -> int:
    return int(group.get_rank()) if (group := process_group()) else rank_in_environment()


def rank_in_environment() -> int:
    return _first_number(*_RANK_VARIABLES, "LOCAL_RANK", "SLURM_PROCID")


def local_rank() -> int:
    return _first_number(*_LOCAL_RANK_VARIABLES)


def batch_job() -> str:
    """The scheduler's id for this job, or "" outside one."""
    return "/".join(filter(None, map(os.environ.get, _BATCH_JOB_VARIABLES)))


def current_job(notices: Notices) -> LaunchedJob:
    env = os.environ
    if chosen := env.get("STEPWATCH_LAUNCH"):
        return LaunchedJob(chosen)
    if "TORCHELASTIC_RUN_ID" in env:
        return LaunchedJob(f"torchrun-{_torchrun_key(notices)}")
    if slurm.is_one_of_several_tasks():
        is_group = process_group() is not None or "MASTER_ADDR" in env or "mpi4py.MPI" in sys.modules
        return LaunchedJob(slurm.step_key(), takes_turns=True, may_be_packed=not is_group)
    if "PMIX_NAMESPACE" in env and _first_number("OMPI_COMM_WORLD_SIZE") > 1:
        return LaunchedJob(f"mpi-{env['PMIX_NAMESPACE']}", takes_turns=True)
    if store := _group_store():
        return LaunchedJob(f"group-{_agree_on_key(store)}")
    if _first_number("WORLD_SIZE") > 1 and "MASTER_ADDR" in env:
        return LaunchedJob(f"group-{_key_of_group_by_address(notices)}")
    return LaunchedJob(f"process-{uuid.uuid4().hex[:16]}")


@cache
def restart(subject: str) -> str:
    """What sets this try of the job apart on every rank: "" for the first. `subject` stands for the run."""
    env = os.environ
    if not _is_torchrun_on_several_nodes():
        tries = str(_first_number("TORCHELASTIC_RESTART_COUNT"))
    elif _agents_share_store():
        tries = str(torchrun.enter_round(torchrun.agent_store(), subject, current_rank()))
    else:
        tries = f"port-{env.get('MASTER_PORT')}"  # the agents then agree on a new one each time
    return "" if (slurm.requeues(), tries) == ("0", "0") else f"/restart-{slurm.requeues()}.{tries}"


@cache
def turn(launch: str, subject: str) -> int:
    """How many programs of this task have opened the same run before this one."""
    task = (launch, subject, current_rank(), os.environ.get("SLURM_TASK_PID"), spool.default_root())
    try:
        # On the node's own disk, which its cleaning covers. One byte for each program.
        with Path(tempfile.gettempdir(), f"stepwatch-{digest(repr(task), 32)}").open("ab", 0) as tally:
            tally.write(b".")
            earlier = tally.tell() - 1
    except OSError:
        earlier = 0
    if store := _group_store():  # a rank may have missed a turn, by crashing before it got here
        return int(store.compare_set(f"stepwatch/{subject}/turn", "", str(earlier)))
    return earlier


def _first_number(*variables: str) -> int:
    for variable in variables:
        value = os.environ.get(variable, "")
        if value.isdecimal() and int(value) <= limits.MAX_RANK:
            return int(value)
    return 0


def _torchrun_key(notices: Notices) -> str:
    """torchrun's own id is "none" or a user's constant unless torchrun made it up, so it may need more."""
    run_id = os.environ["TORCHELASTIC_RUN_ID"]
    if _is_torchrun_on_several_nodes() and _agents_share_store():
        return _agree_on_key(torchrun.agent_store())
    if _UUID.fullmatch(run_id):
        return run_id
    if _is_single_node():
        return processes.key_of(os.getppid())  # not the port: it may change with a restart
    return run_id if run_id != "none" else _key_of_group_by_address(notices)


def _key_of_group_by_address(notices: Notices) -> str:
    env = os.environ
    address = f"{env.get('MASTER_ADDR')}:{env.get('MASTER_PORT')}"
    if _is_single_node() or env.get("MASTER_ADDR") in ("localhost", "127.0.0.1", "::1"):
        return f"{address}-{processes.key_of(os.getppid())}"
    if "SLURM_JOB_ID" in env:
        return f"{address}-{slurm.step_key()}"
    notices.once(
        "launch",
        f"this launch cannot be told from the next one at {address}. Call init() after "
        "init_process_group(), or set STEPWATCH_LAUNCH to a new value for each launch.",
    )
    return address


def _is_single_node() -> bool:
    return "WORLD_SIZE" in os.environ and os.environ["WORLD_SIZE"] == os.environ.get("LOCAL_WORLD_SIZE")


def _is_torchrun_on_several_nodes() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and _first_number("GROUP_WORLD_SIZE") > 1


def _agents_share_store() -> bool:
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def _group_store() -> Any:
    group = process_group()
    return group.distributed_c10d._get_default_store() if group and group.get_world_size() > 1 else None


def _agree_on_key(store: Any) -> str:
    """The first rank to ask sets the key. No rank waits for another, so any subset of them may call init."""
    return str(store.compare_set("stepwatch/launch", "", uuid.uuid4().hex[:16]).decode())
