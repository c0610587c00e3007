"""The other side of `in_child_process`: one job from stdin, and its answer to stdout."""

import os
import pickle
import sys

from blitzd.core.errors import ToolError


def main() -> None:
    # Libraries print to stdout, so the answer goes to a copy of it and the rest goes to stderr.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        work, args, kwargs = pickle.load(sys.stdin.buffer)
        answer = work(*args, **kwargs)
    except ToolError as error:
        answer = error
    except Exception as error:
        # The daemon would have to import a library to unpickle its exception.
        is_plain = isinstance(error, OSError) and type(error).__module__ == "builtins"
        answer = error if is_plain else ToolError(f"It failed: {type(error).__name__}: {error}")
    with answers:
        pickle.dump(answer, answers)
    os._exit(0)
