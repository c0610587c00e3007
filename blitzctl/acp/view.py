"""What the editor is shown of one session."""

from dataclasses import dataclass, field

from acp import Client as Editor
from acp import schema

from blitz.v1.events_pb2 import Event
from blitzctl.acp.options import Menu
from blitzctl.acp.story import Story, Update


@dataclass
class View:
    editor: Editor
    session: str
    """As the editor named it."""
    muted: bool = False
    story: Story = field(default_factory=Story)
    menu: Menu | None = None
    _usage: schema.UsageUpdate | None = None

    async def send(self, update: Update) -> None:
        if not self.muted:
            await self.editor.session_update(session_id=self.session, update=update)

    async def say(self, markdown: str) -> None:
        await self.send(self.story.aside(markdown))

    async def show(self, event: Event) -> None:
        for update in list(self.story.tell(event)):
            await self.send(update)

    def is_dated_by(self, event: Event) -> bool:
        """Whether the menu must be read again."""
        now = self.menu.outlook if self.menu else None
        match event.WhichOneof("body"):
            case "run_configured":
                run = event.run_configured
                return now is None or (run.agent, run.model) != (now.agent, now.model)
            case "mode_changed":
                return now is None or event.mode_changed.permission_mode != now.permission_mode
            case kind:
                return kind in ("choices_changed", "context_compacted")

    async def show_menu(self, menu: Menu) -> None:
        before, self.menu = self.menu, menu
        if before is None or before.options != menu.options:
            await self.send(schema.ConfigOptionUpdate(config_options=menu.options))
        if before is None or before.outlook.permission_mode != menu.outlook.permission_mode:
            await self.send(schema.CurrentModeUpdate(current_mode_id=menu.outlook.permission_mode))

    async def show_usage(self) -> None:
        if self.menu is None:
            return
        story, outlook = self.story, self.menu.outlook
        usage = schema.UsageUpdate(
            used=story.context_tokens or outlook.context_tokens,
            size=outlook.context_budget,
            cost=schema.Cost(amount=story.cost, currency="USD") if story.cost else None,
        )
        if usage != self._usage:
            self._usage = usage
            await self.send(usage)
