import os
import signal
import subprocess

import pytest

from tests.alerts.project import Project
from tests.recovery.jobs import Job
from tests.support.slack import Slack


@pytest.fixture
def slack():
    with Slack() as stand_in:
        yield stand_in


@pytest.fixture
def project(server, slack):
    """With a channel."""
    made = Project(server)
    made.channel(slack.url)
    yield made
    made.clean_up()


@pytest.fixture
def start(project, tmp_path):
    """Starts `stepwatch run` on a command, in the project. Nodes of one job share a `run_id`."""
    started = []

    def start_job(command, *options, run_id=None, url=None, **variables):
        job = Job(project, tmp_path, run_id)
        environment = {**os.environ, "STEPWATCH_URL": url or project.server.url, **variables}
        with job.log_path.open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            job.process = subprocess.Popen(
                job.command(command, *options),
                env=environment,
                cwd=tmp_path,
                start_new_session=True,
                **streams,
            )
        started.append(job.process)
        return job

    yield start_job
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
