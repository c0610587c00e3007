"""`generate_audio`: speech from text."""

import asyncio
import re
from pathlib import PurePath

from blitz.errors import BlitzError
from blitz.text import count, sendable
from blitzd.core.effects import Effect, Write
from blitzd.core.errors import ToolError
from blitzd.core.interfaces import Preview, UnpricedError
from blitzd.core.model import ModelError
from blitzd.sandbox.workdir import Workdir
from blitzd.tools.base import Result, Tool, ToolConfig, ToolContext, finish_write
from blitzd.tools.editing.draft import Draft

# OpenAI's limit.
_MAX_CHARACTERS = 4096
# How a file of each format starts. A server may ignore the format, or answer with a web page.
_FORMATS = {
    "mp3": rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    "wav": rb"RIFF",
    "opus": rb"OggS",
    "flac": rb"fLaC",
    "aac": rb"ID3|ADIF|\xff[\xf0\xf1\xf8\xf9]",
}
# Some providers take the voice as a part of the URL.
_VOICE = re.compile(r"\w[\w .:+(),-]{0,199}")


class GenerateAudio(Tool):
    """Speak text (at most 4,096 characters) into an audio file: .mp3, .wav, .opus, .flac or .aac."""

    name = "generate_audio"
    in_plan_mode = "no"

    text: str
    output: str
    voice: str | None = None

    @classmethod
    def lacks(cls, config: ToolConfig) -> str | None:
        if config.settings.blitz.speech_model:
            return None
        return "no speech model is set. Name one: blitz config set blitz.speech_model PROVIDER/MODEL"

    def summary(self) -> str:
        return self.output

    def effects(self, context: ToolContext) -> list[Effect]:
        return [Write(context.workdir.resolve_writable(self.output))]

    async def preview(self, context: ToolContext) -> Preview:
        exists = await asyncio.to_thread(self._check, context.workdir)
        model = context.services.config.settings.blitz.speech_model
        what = f"{'Replace' if exists else 'Create'} {self.output} with this, spoken by {model}:"
        # As a code block, so that no markup can hide a part of it.
        lines = f"{what}\n\n{self.text}".splitlines()
        return Preview(sendable("".join(f"    {line}\n" for line in lines)), "markdown")

    async def run(self, context: ToolContext) -> Result:
        await asyncio.to_thread(self._check, context.workdir)
        audio = await self._speak(context)
        if not re.match(_FORMATS[self._format], audio):
            sent = next((name for name, start in _FORMATS.items() if re.match(start, audio)), None)
            remedy = f"Name a .{sent} file." if sent else "Check the provider's base_url."
            raise ToolError(f"The provider sent {sent or 'no audio'}, not {self._format}. {remedy}")
        return await finish_write(lambda: self._save(context.workdir, audio))

    @property
    def _format(self) -> str:
        return PurePath(self.output).suffix.lower().removeprefix(".")

    def _check(self, workdir: Workdir) -> bool:
        """Validate the call before the provider is paid. Returns whether the output file exists."""
        if self._format not in _FORMATS:
            raise ToolError(f"{self.output} names no audio format. End it in .{', .'.join(_FORMATS)}.")
        if not self.text.strip():
            raise ToolError("text is empty. Give the words to speak.")
        if len(self.text) > _MAX_CHARACTERS:
            raise ToolError(
                f"text has {len(self.text):,} characters, and the limit is {_MAX_CHARACTERS:,}. "
                "Make several files."
            )
        if self.voice and not _VOICE.fullmatch(self.voice):
            raise ToolError("voice is not a name. Give one of the provider's voices, or leave it out.")
        draft, target = Draft(workdir), workdir.resolve_writable(self.output)
        exists = draft.exists(target)
        draft.overwrite(target, b"")
        return exists

    async def _speak(self, context: ToolContext) -> bytes:
        config, text = context.services.config, sendable(self.text)
        name = config.settings.blitz.speech_model or ""
        tool_budget = context.services.budget
        try:
            speaker = await context.services.models.speaker(
                name, config.settings, config.catalogue.caller.env
            )
            async with tool_budget.pay(speaker.name, "speech", speaker.cost(text)):
                return await speaker.speak(text, self._format, self.voice)
        except UnpricedError:
            raise ToolError(
                f"A cost cap applies, and {name} has no price. The user can set input_per_mchar "
                f'under [pricing."{name}"] in config.toml.'
            ) from None
        except (BlitzError, ModelError) as error:
            raise ToolError(f"No audio was made: {error}") from None

    def _save(self, workdir: Workdir, audio: bytes) -> Result:
        draft = Draft(workdir)
        draft.overwrite(workdir.resolve_writable(self.output), audio)
        draft.commit()
        size = count(len(audio), "byte")
        return Result(f"Wrote {self.output} ({size}).", size, files=draft.versions())
