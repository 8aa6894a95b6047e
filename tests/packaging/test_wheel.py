import subprocess
import sys
import zipfile
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.manual import ROOT

# Runs the command line as on a node where only the base install's packages can be imported.
BASE_INSTALL = """
import sys
from importlib.metadata import packages_distributions

allowed = sys.argv.pop(1).split()
for module, owners in packages_distributions().items():
    if not any(owner.lower().replace("_", "-") in allowed for owner in owners) and module not in sys.modules:
        sys.modules[module] = None
from stepwatch_server.cli import main
main()
"""


def base_packages(name="stepwatch"):
    required = map(Requirement, distribution(name).requires or [])
    needed = [r.name for r in required if r.marker is None or r.marker.evaluate({"extra": ""})]
    return {canonicalize_name(name)}.union(*map(base_packages, needed))


def on_base_install(*arguments):
    command = [sys.executable, "-c", BASE_INSTALL, " ".join(base_packages()), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_wheel_built_from_the_sdist_holds_all_that_the_server_serves(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    packed = set(zipfile.ZipFile(wheel).namelist())
    for folder, inside in (
        ("frontend", "stepwatch_server/frontend"),
        ("alembic", "stepwatch_server/migrations"),
        ("trainers/stepwatch", "stepwatch"),
    ):
        files = [path for path in (ROOT / folder).rglob("*") if path.is_file() and path.suffix != ".pyc"]
        assert {f"{inside}/{path.relative_to(ROOT / folder)}" for path in files} <= packed


def test_the_base_install_stays_light():
    assert len(base_packages()) <= 13
    assert "numpy" not in base_packages()


def test_the_base_install_can_list_its_commands_and_import_a_log(server, tmp_path, monkeypatch):
    assert "serve" in on_base_install("--help").stdout
    monkeypatch.setenv("STEPWATCH_URL", server.url)
    (tmp_path / "log.jsonl").write_text('{"step": 1, "loss": 2}\n')
    done = on_base_install("import", tmp_path / "log.jsonl", "--run-id", "from-base-install")
    assert done.returncode == 0, done.stderr
    assert server.series("from-base-install", "loss")["values"] == [2]


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [(["serve"], "server"), (["check", __file__], "server"), (["train", "grpo-healthy"], "train")],
    ids=["serve", "check", "train"],
)
def test_a_command_that_needs_an_extra_prints_the_install_line(arguments, extra):
    done = on_base_install(*arguments)
    assert (done.returncode, f'pip install ".[{extra}]"' in done.stderr) == (2, True), done.stderr
