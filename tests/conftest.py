import gc
import os
import shutil

import pytest

# Loads grpc quietly, and without the fork handlers that would run in every child of a test.
import blitz.transport  # noqa: F401
from tests.support.blitz import sandbox_works

SLOW_FOLDERS = {"e2e", "ecosystems", "live", "promises", "soak"}
"""Their tests start daemons."""
SLOW_FIXTURES = {"shop", "checkout", "require", "models", "type_in"}
"""Worktrees, undo's repository, a program such as bwrap, the litellm process, and a user's shell."""


def is_fast(item, parameters):
    needs = SLOW_FIXTURES.intersection(item.fixturenames)
    if parameters.get("route") == "auto":
        needs.discard("models")
    return not needs and not item.get_closest_marker("long") and item.path.parent.name not in SLOW_FOLDERS


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collecting loads stays for good, and need not be searched for garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if is_fast(item, parameters):
            item.add_marker(pytest.mark.fast)
        # What takes seconds to set up is set up by one worker, not by each.
        if item.path.parent.name == "models" and "models" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("litellm"))
        elif parameters.get("installation") == "unprivileged":
            item.add_marker(pytest.mark.xdist_group("unprivileged"))


@pytest.fixture
def lack():
    """Ends a test that needs what this machine has not got. Only outside CI may it skip."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture
def require(lack):
    """The path of a program that the test needs."""

    def find(program):
        path = shutil.which(program)
        if path is None or (program == "bwrap" and not sandbox_works()):
            lack(f"{program} is not installed, or does not work here")
        return path

    return find
