import os
import shutil

import pytest

# Loads grpc quietly, and without the fork handlers that would run in every child of a test.
import blitz.transport  # noqa: F401
from tests.support.blitz import sandbox_works


@pytest.fixture
def require():
    """The path of a program that the test needs. Only outside CI may a test skip for the lack of one."""

    def find(program):
        path = shutil.which(program)
        if path is None or (program == "bwrap" and not sandbox_works()):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(
                f"{program} is not installed, or does not work here"
            )
        return path

    return find
