"""Stepwatch installed as a user would install it, in an environment of its own."""

import subprocess
import sys
import sysconfig

from tests.support.manual import ROOT


def install(how, folder):
    """The `stepwatch` command from a wheel that is built here, or from this checkout's git URL."""
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    if how == "wheel":
        subprocess.run(
            [sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], check=True
        )
        source = next(folder.glob("*.whl")).as_uri()
    else:
        # Older pips refuse a URL without a host.
        source = "git+" + ROOT.as_uri().replace("file://", "file://localhost")
    programs = folder / "venv" / "bin"
    subprocess.run([programs / "pip", "install", "--quiet", f"stepwatch[server] @ {source}"], check=True)
    return [str(programs / "stepwatch")]


def borrowed_torch():
    """Variables that lend a trainer this environment's torch, which is too large to install again."""
    return {"PYTHONPATH": sysconfig.get_path("purelib")}
