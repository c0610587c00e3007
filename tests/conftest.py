import os
import shutil

import pytest

# Loads grpc quietly, and without the fork handlers that would run in every child of a test.
import blitz.transport  # noqa: F401


@pytest.fixture
def require():
    """The path of a program that the test needs. Only outside CI may a test skip for the lack of one."""

    def find(program):
        path = shutil.which(program)
        if path is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")
        return path

    return find
