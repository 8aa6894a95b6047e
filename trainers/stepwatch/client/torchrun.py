"""Counting the restarts of a torchrun job on several nodes, in the store that its agents keep across them.

`TORCHELASTIC_RESTART_COUNT` will not do: an agent whose own workers were fine restarts them without counting.
No rank waits for another here, so any subset of them may call `init`.
"""

import datetime
import os
import time
from typing import Any

from stepwatch.client import processes

_PATIENCE = datetime.timedelta(seconds=10)


def agent_store() -> Any:
    from torch.distributed import TCPStore  # type: ignore[attr-defined]

    return TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=_PATIENCE)


def enter_round(store: Any, subject: str, rank: int) -> int:
    """Join the newest round of workers, or open the next if that one must be over. Once per process."""
    newest = f"stepwatch/{subject}/round"
    number = int(store.compare_set(newest, "", "0"))
    if not _fits(store, newest, number, rank):
        # Of the ranks that find the same round over, one opens the next and the rest are told of it.
        number = int(store.compare_set(newest, str(number), str(number + 1)))
        _fits(store, newest, number, rank)
    return number


def _fits(store: Any, prefix: str, number: int, rank: int) -> bool:
    """Sign into a round, and say whether this worker can be one of its own."""
    node, failures = os.environ.get("GROUP_RANK"), os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    is_new_node = store.add(f"{prefix}/node/{node}", 1) == 1
    is_new_rank = store.add(f"{prefix}/{number}/rank/{rank}", 1) == 1
    failures_then = store.compare_set(f"{prefix}/{number}/node/{node}", "", failures).decode()
    opened = float(store.compare_set(f"{prefix}/{number}/opened", "", str(time.time())))
    # A node whose workers failed before they ever got here has left nothing to compare but its clock.
    came_later = is_new_node and failures != "0" and (processes.own_start_time() or 0.0) > opened
    return bool(is_new_rank and failures_then == failures and not came_later)
