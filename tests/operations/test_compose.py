"""docker-compose.yml and the Dockerfile: validated by Compose, and their commands run as plain processes."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from stepwatch.reference.scenarios import SCENARIOS
from tests.support.commands import bearer, stepwatch
from tests.support.manual import ROOT
from tests.support.postgres import postgres_program
from tests.support.programs import require_program
from tests.support.server import Server, clean_environment

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")


def instruction(name):
    """The arguments of the last such instruction."""
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)[-1]


def compose_config(**variables):
    command = [require_program("docker-compose"), "--env-file", os.devnull, "--profile", "gpu"]
    environment = {"PATH": os.environ["PATH"], **variables}
    return subprocess.run(
        [*command, "config", "--format", "json"], cwd=ROOT, env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("missing", ["POSTGRES_PASSWORD", "STEPWATCH_TOKEN"])
def test_there_is_no_default_secret(missing):
    refused = compose_config(**{"POSTGRES_PASSWORD": "a", "STEPWATCH_TOKEN": "b", missing: ""})
    assert refused.returncode != 0
    assert missing in refused.stderr


def test_the_image_is_not_root_and_is_built_from_what_the_wheel_needs():
    assert int(instruction("USER")) > 0
    copied = {
        name for line in re.findall(r"^COPY (?!--)(.*)", DOCKERFILE, re.M) for name in line.split()[:-1]
    }
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert all((ROOT / name).exists() for name in copied)
    [in_wheel] = re.findall(r"^only-include = (.*)", (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    assert {Path(folder).parts[0] for folder in json.loads(in_wheel)} <= copied


@pytest.fixture
def deployment(postgres, tmp_path):
    """The services, and the server running with its settings. Only addresses are changed, to loopback."""
    configured = compose_config(POSTGRES_PASSWORD=postgres.password, STEPWATCH_TOKEN="compose-token")
    assert configured.returncode == 0, configured.stderr
    services = json.loads(configured.stdout)["services"]
    database = services["postgres"]["environment"]
    server = Server(tmp_path, STEPWATCH_TOKEN="compose-token")
    image = dict(pair.split("=", 1) for pair in shlex.split(instruction("ENV")))
    assert [port["target"] for port in services["server"]["ports"]] == [int(image["STEPWATCH_PORT"])]
    here = {
        f"@postgres/{database['POSTGRES_DB']}": f"@{postgres.new_database().partition('@')[2]}",
        f"server:{image['STEPWATCH_PORT']}": f"127.0.0.1:{server.port}",
        "0.0.0.0": "127.0.0.1",
        "/data": str(tmp_path),
        "/opt/stepwatch/bin": str(Path(sys.executable).parent),
        "${PATH}": os.environ["PATH"],
    }

    def environment_of(service):
        variables = {**image, **services[service]["environment"], "STEPWATCH_PORT": str(server.port)}
        for there, local in here.items():
            variables = {name: value.replace(there, local) for name, value in variables.items()}
        return clean_environment(**variables)

    command = json.loads(instruction("ENTRYPOINT")) + json.loads(instruction("CMD"))
    with server.log_path.open("wb") as log:
        server.process = subprocess.Popen(command, env=environment_of("server"), cwd=tmp_path, stderr=log)
    try:
        server.wait_until_up()
        yield services, server, environment_of
    finally:
        server.stop()


def test_the_server_and_the_health_checks_run(deployment, postgres, tmp_path):
    services, server, environment_of = deployment
    _, program, *arguments = services["postgres"]["healthcheck"]["test"]
    subprocess.run([postgres_program(program), *arguments], env={"PGPORT": str(postgres.port)}, check=True)
    health_check = json.loads(instruction("HEALTHCHECK").partition(" CMD ")[2])
    assert subprocess.run(health_check, env=environment_of("server")).returncode == 0

    server.log("first", [(1, {"loss": 0.5})])
    assert server.api.get("/runs", headers=bearer("wrong")).status_code == 401
    assert not list(tmp_path.glob("*.db")), "it is on PostgreSQL"
    assert services["trainer"]["command"][1] in SCENARIOS
    assert "--device" in stepwatch("train", "--help").output

    server.stop()
    assert server.process.returncode == 0
    assert subprocess.run(health_check, env=environment_of("server"), capture_output=True).returncode == 1


@pytest.mark.long
def test_the_trainer_runs_on_the_cpu(deployment, tmp_path):
    services, server, environment_of = deployment
    arguments = [word.replace("cuda", "cpu") for word in services["trainer"]["command"]]
    command = json.loads(instruction("ENTRYPOINT")) + arguments
    subprocess.run(command, env=environment_of("trainer"), cwd=tmp_path, check=True)
    assert [run["status"] for run in server.get("/runs")["runs"]] == ["finished"]
