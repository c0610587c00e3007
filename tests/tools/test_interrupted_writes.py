import asyncio
import threading
from unittest.mock import AsyncMock

import pytest

from blitzd.tools.base import Interrupted
from blitzd.tools.editing.draft import Draft
from blitzd.tools.file_edits import CreateFile
from blitzd.tools.generate_audio import GenerateAudio


@pytest.mark.parametrize(
    "tool", [CreateFile(path="a.wav", content="RIFF"), GenerateAudio(text="Hi", output="a.wav")]
)
async def test_a_call_that_is_stopped_while_it_saves_reports_its_file(bench, monkeypatch, tool):
    loop, saving, stopped = asyncio.get_running_loop(), asyncio.Event(), threading.Event()
    commit = Draft.commit

    def commit_once_stopped(draft):
        loop.call_soon_threadsafe(saving.set)
        stopped.wait()
        commit(draft)

    monkeypatch.setattr(Draft, "commit", commit_once_stopped)
    monkeypatch.setattr(GenerateAudio, "_speak", AsyncMock(return_value=b"RIFF"))
    call = asyncio.create_task(tool.run(bench.context))
    await saving.wait()
    call.cancel()
    stopped.set()

    with pytest.raises(Interrupted) as cut:
        await call
    assert cut.value.completed
    assert [file.path for file in cut.value.result.files] == ["a.wav"]
    assert bench.files() == {"a.wav": b"RIFF"}
