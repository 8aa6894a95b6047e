"""Where clients inside the program leave word for the wrapper."""

import shutil
import tempfile
from pathlib import Path

from stepwatch.client import notes
from stepwatch.client.notes import WrapperNote


class NoteFolder:
    """Beside the spools, which other nodes are most likely to see. Without any disk, clients speak alone."""

    def __init__(self, spool_root: Path) -> None:
        self.folder = spool_root / ".wrapper"
        for parent in (spool_root, None):
            try:
                if parent:
                    parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.folder = Path(tempfile.mkdtemp(prefix=".wrapper-", dir=parent))
            except OSError:
                continue
            return

    def take(self) -> list[WrapperNote]:
        """What is new, oldest attempt first."""
        reports = []
        try:
            for path in self.folder.glob("[!.]*"):
                if report := notes.read(path, WrapperNote):
                    reports.append(report)
                    path.unlink()
        except OSError:
            pass  # a share may be gone for a moment
        return sorted(reports, key=lambda report: report.launch_time or 0.0)

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
