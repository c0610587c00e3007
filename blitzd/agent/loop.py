"""The agent loop. It has no state: each step is read from the log, so starting and resuming are the same."""

from dataclasses import dataclass

from blitz.v1.events_pb2 import MessageQueued, MessagesDelivered, ModelReplied
from blitz.words import Sender
from blitzd.agent.compaction import Compactor
from blitzd.agent.guards import GUARDS
from blitzd.agent.model_calls import ModelClient
from blitzd.agent.tool_calls import ToolRunner
from blitzd.agent.transcript import Transcript
from blitzd.core.model import Failure, Finish, Model, ModelError, Prompt, Reply
from blitzd.store.journal import RunLog


@dataclass(frozen=True)
class Loop:
    log: RunLog
    transcript: Transcript
    model: Model
    client: ModelClient
    compactor: Compactor
    tool_runner: ToolRunner

    async def work(self) -> None:
        """Go on until the model has answered. Any other end is a RunEndError or a ModelError."""
        while not self.transcript.is_answered:
            if calls := list(self.transcript.unanswered.values()):
                await self.tool_runner.run(calls)
            else:
                await self._deliver()
                await self.compactor.fit()
                await self._record(await self._ask())

    async def _deliver(self) -> None:
        reminders = [text for guard in GUARDS if (text := guard(self.log.run, self.transcript))]
        for text in reminders:
            self.log.append(MessageQueued(sender=Sender.BLITZ, text=text))
        if self.transcript.undelivered:
            await self.log.append(MessagesDelivered(messages=self.transcript.undelivered))

    async def _ask(self) -> Reply:
        system, context = self.transcript.system, self.transcript.context
        while True:
            prompt = Prompt(
                system.prompt,
                context.messages(),
                system.tools,
                self.model.info.max_tokens,
                self.transcript.replies,
            )
            try:
                return await self.client.ask(self.model, prompt, "reply", context.tokens_upper_bound)
            except ModelError as error:
                if error.failure is not Failure.TOO_LONG or not await self.compactor.shrink():
                    raise

    async def _record(self, reply: Reply) -> None:
        replied = ModelReplied(
            model=self.model.info.name,
            text=reply.text,
            reasoning=reply.reasoning,
            # What the provider cut off as harmful is not to be acted on.
            calls=() if reply.finish is Finish.REFUSAL else reply.calls,
            finish=reply.finish,
            provider_state=reply.provider_state,
            input_tokens=reply.usage.input_tokens,
        )
        for number, call in enumerate(replied.calls, start=1):
            call.id = f"call_{self.transcript.replies + 1}_{number}"
        stored = self.log.append(replied)
        # The gate can judge the calls during the write, since no call runs before its own start is stored.
        if not replied.calls:
            await stored
