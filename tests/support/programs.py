"""Finding the system programs that tests need."""

import os
import shutil

import pytest


def require_program(*names, search=None):
    """The path of the first program found. Without one a user's test skips, and CI's fails."""
    for name in names:
        if path := shutil.which(name, path=search):
            return path
    reason = f"{names[0]} is not installed"
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
