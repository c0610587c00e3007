"""What the editor is shown of one session."""

from dataclasses import dataclass, field

from acp import Client as Editor
from acp import schema

from blitz.v1.events_pb2 import Event
from blitzctl.acp.options import Options
from blitzctl.acp.updates import Translator, Update


@dataclass
class View:
    editor: Editor
    session: str
    """The session's id or name, as the editor gave it."""
    muted: bool = False
    translator: Translator = field(default_factory=Translator)
    options: Options | None = None
    _usage: schema.UsageUpdate | None = None

    async def send(self, update: Update) -> None:
        if not self.muted:
            await self.editor.session_update(session_id=self.session, update=update)

    async def say(self, markdown: str) -> None:
        await self.send(self.translator.aside(markdown))

    async def show(self, event: Event) -> None:
        for update in list(self.translator.translate(event)):
            await self.send(update)

    def options_changed_by(self, event: Event) -> bool:
        now = self.options.outlook if self.options else None
        match event.WhichOneof("body"):
            case "run_configured":
                run = event.run_configured
                return now is None or (run.agent, run.model) != (now.agent, now.model)
            case "mode_changed":
                return now is None or event.mode_changed.permission_mode != now.permission_mode
            case kind:
                return kind in ("choices_changed", "context_compacted")

    async def show_options(self, options: Options) -> None:
        before, self.options = self.options, options
        if before is None or before.config != options.config:
            await self.send(schema.ConfigOptionUpdate(config_options=options.config))
        if before is None or before.outlook.permission_mode != options.outlook.permission_mode:
            await self.send(schema.CurrentModeUpdate(current_mode_id=options.outlook.permission_mode))

    async def show_usage(self) -> None:
        if self.options is None:
            return
        used, outlook = self.translator.usage, self.options.outlook
        usage = schema.UsageUpdate(
            used=used.context_tokens or outlook.context_tokens,
            size=outlook.context_budget,
            cost=schema.Cost(amount=used.cost_usd, currency="USD") if used.cost_usd else None,
        )
        if usage != self._usage:
            self._usage = usage
            await self.send(usage)
