"""Tells network filesystems apart: inotify misses other machines' writes there, and SQLite is unsafe."""

import os
import re
from pathlib import Path

_NETWORK_TYPES = frozenset(
    {
        *("9p", "afs", "beegfs", "ceph", "cifs", "davfs", "drvfs", "gfs2", "glusterfs", "gpfs", "lustre"),
        *("nfs", "nfs4", "ocfs2", "orangefs", "panfs", "pvfs2", "smb3", "smbfs", "virtiofs", "wekafs"),
    }
)
# Any other FUSE mount is taken for remote: object stores and cluster clients go by too many names to list.
_LOCAL_FUSE_TYPES = frozenset({"fuse.fuse-overlayfs", "fuse.gocryptfs", "fuse.encfs", "fuse.mergerfs"})


def network_filesystem(path: str | os.PathLike[str], mounts: Path = Path("/proc/mounts")) -> str | None:
    """The type of the network filesystem that holds `path`; None if it is local or cannot be told."""
    try:
        table = mounts.read_text(errors="surrogateescape")
    except OSError:
        return None
    target = Path(os.path.realpath(path))
    depth, kind = -1, ""
    for fields in map(str.split, table.splitlines()):
        if len(fields) < 3:
            continue
        # The kernel writes spaces and tabs in a mount point as octal escapes.
        mount = Path(re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), fields[1]))
        # A later mount on the same point hides the earlier one.
        if target.is_relative_to(mount) and len(mount.parts) >= depth:
            depth, kind = len(mount.parts), fields[2]
    is_remote_fuse = kind.partition(".")[0] == "fuse" and kind not in _LOCAL_FUSE_TYPES
    return kind if kind in _NETWORK_TYPES or is_remote_fuse else None
