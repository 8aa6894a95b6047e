"""Reads training logs as people save them."""

from stepwatch.logs.model import LogError, Restart, RunLog
from stepwatch.logs.reading import FORMATS, read_logs

__all__ = ["FORMATS", "LogError", "Restart", "RunLog", "read_logs"]
