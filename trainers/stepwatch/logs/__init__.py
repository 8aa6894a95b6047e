"""Reads training logs as people save them. docs/logs.md lists the formats."""

from stepwatch.logs.model import LogError, Restart, RunLog
from stepwatch.logs.parsing import FORMATS
from stepwatch.logs.reading import read_logs

__all__ = ["FORMATS", "LogError", "Restart", "RunLog", "read_logs"]
