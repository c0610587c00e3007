"""`publish_artifacts`: keeping files for the user to collect."""

from pathlib import Path

from pydantic import Field

from blitz.text import sendable
from blitzd.core.concurrency import uncancellable
from blitzd.core.effects import Effect, Read
from blitzd.core.errors import ToolError
from blitzd.tools.base import Result, Tool, ToolContext


class PublishArtifacts(Tool):
    """Keep copies of finished files that the user should collect, such as a report or a build. They
    outlive the worktree. Not for ordinary edits."""

    name = "publish_artifacts"

    paths: list[str] = Field(min_length=1, max_length=10)

    def summary(self) -> str:
        return ", ".join(self.paths)

    def effects(self, context: ToolContext) -> list[Effect]:
        return [Read(context.workdir.resolve(path)) for path in self.paths]

    def is_repeatable(self, context: ToolContext) -> bool:
        return False

    async def run(self, context: ToolContext) -> Result:
        workdir = context.workdir
        files = {workdir.relative(real): real for real in map(workdir.resolve, self.paths)}
        try:
            published = await uncancellable(context.services.publisher.publish(files))
        except OSError as error:
            where = f"{workdir.relative(Path(error.filename))}: " if error.filename else ""
            raise ToolError(sendable(f"{where}{error.strerror}. Nothing was published.")) from error
        lines = [f"{artifact.id}: {artifact.path} ({artifact.size:,} bytes)" for artifact in published]
        return Result(
            "\n".join(["Published. The user gets each with `blitz artifacts get ID`.", *lines]),
            brief=", ".join(artifact.id for artifact in published),
        )
