import subprocess
import sys

import pytest

from tests.support.wandb import Client

A_YEAR_OLDER = "0.23.1"


@pytest.fixture(scope="session", params=["current", pytest.param(A_YEAR_OLDER, marks=pytest.mark.long)])
def release(request, tmp_path_factory):
    """The folder that holds that release of W&B's client, or None for this environment's."""
    if request.param == "current":
        return None
    folder = tmp_path_factory.mktemp("older-wandb")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder]
    subprocess.run([*install, f"wandb=={request.param}"], check=True)
    return folder


@pytest.fixture
def client(release, tmp_path):
    return Client(tmp_path, release)
