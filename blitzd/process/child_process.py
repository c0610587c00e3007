"""Heavy work in a process of its own.

A parser of strangers' files can spin, crash, or hold the GIL for seconds, and its memory is never given back.
"""

import asyncio
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import ParamSpec, TypeVar

from blitz.text import format_duration
from blitzd.core.concurrency import uncancellable
from blitzd.core.errors import ToolError

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

_CHILD = "from blitzd.process.child_main import main; main()"


async def in_child_process(
    seconds: float, work: Callable[Arguments, Answer], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Answer:
    """Call a module's function in a new process, which a timeout or a stop ends. Raises ToolError, or the
    function's OSError. Its module should import heavy libraries inside the function."""
    job = pickle.dumps((work, args, kwargs))
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", "-c", _CHILD, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True
    )
    try:
        async with asyncio.timeout(seconds):
            output, _ = await process.communicate(job)
    except TimeoutError:
        raise ToolError(f"It was given up after {format_duration(seconds)}.") from None
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await uncancellable(process.wait())
    if not output:
        raise ToolError("It crashed the library that handles it, or took too much memory.")
    answer: Answer | Exception = pickle.loads(output)
    if isinstance(answer, Exception):
        raise answer
    return answer
