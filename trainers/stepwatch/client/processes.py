"""Telling this machine's processes apart, though their ids are used again."""

import os
import socket
import time
from pathlib import Path

from stepwatch.client.text import digest


def key_of(pid: int) -> str:
    """Containers repeat host names and process ids; the start time tells them apart."""
    return digest(f"{socket.gethostname()}/{pid}/{_start_ticks(pid) or ''}", 16)


def own_start_time() -> float | None:
    """In Unix seconds; None where there is no /proc."""
    if (ticks := _start_ticks(os.getpid())) is None:
        return None
    uptime = float(Path("/proc/uptime").read_text().split()[0])
    return time.time() - uptime + ticks / os.sysconf("SC_CLK_TCK")


def _start_ticks(pid: int) -> int | None:
    try:
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19])
    except (OSError, IndexError):
        return None
