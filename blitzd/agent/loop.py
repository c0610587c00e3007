"""The agent loop. It has no state: each step is read from the log, so starting and resuming are the same."""

from collections.abc import Sequence
from dataclasses import dataclass

from blitz.v1.events_pb2 import MessageQueued, MessagesDelivered, ModelReplied
from blitz.words import Sender
from blitzd.agent.compaction import Compactor
from blitzd.agent.guards import GUARDS
from blitzd.agent.model_calls import ModelClient
from blitzd.agent.tool_calls import ToolRunner
from blitzd.agent.transcript import Transcript
from blitzd.agent.written_calls import IN_DOUBT, with_written_calls
from blitzd.core.interfaces import Preparation
from blitzd.core.model import Failure, Finish, Model, ModelError, Prompt, Reply
from blitzd.store.journal import RunLog
from blitzd.tools.deferred import unwrapped


@dataclass(frozen=True)
class Loop:
    log: RunLog
    transcript: Transcript
    client: ModelClient
    compactor: Compactor
    tool_runner: ToolRunner
    answer_schema: str
    preparations: Sequence[Preparation] = ()

    async def work(self) -> None:
        """Go on until the model has answered. Any other end is a RunEndError or a ModelError."""
        while not self.transcript.is_answered:
            if calls := list(self.transcript.unanswered.values()):
                await self.tool_runner.run(calls)
            elif not await self.prepare():
                await self._deliver()
                await self.compactor.fit()
                await self._take_turn()

    async def prepare(self) -> bool:
        """Returns whether anything was due. If not, it has not awaited, so no new message has come."""
        was_due = False
        while due := next((each for each in self.preparations if each.is_due), None):
            await due.prepare()
            was_due = True
        return was_due

    async def _deliver(self) -> None:
        reminders = [text for guard in GUARDS if (text := guard(self.log.run, self.transcript))]
        for text in reminders:
            self.log.append(MessageQueued(sender=Sender.BLITZ, text=text))
        if self.transcript.undelivered:
            await self.log.append(MessagesDelivered(messages=self.transcript.undelivered))

    async def _take_turn(self) -> None:
        """Logs no reply if the run switches to a fallback, for which the context must be fitted anew."""
        transcript, model = self.transcript, self.client.chain.current
        while True:
            prompt = Prompt(
                transcript.system.prompt,
                transcript.context.messages(),
                transcript.offered,
                model.info.max_tokens,
                transcript.replies,
                self.answer_schema,
                transcript.deferred,
            )
            try:
                reply = await self.client.try_model(
                    model, prompt, "reply", transcript.context.tokens_upper_bound
                )
                break
            except ModelError as error:
                if error.failure is not Failure.TOO_LONG or not await self.compactor.shrink():
                    raise
        if reply is None:
            return
        reply = with_written_calls(reply, transcript, self.answer_schema)
        # A call that was only in doubt may have been quoted, by a model that needs no help.
        if reply.finish is Finish.MALFORMED and (
            reply.finish_detail != IN_DOUBT or transcript.fruitless_replies
        ):
            model.constrain()
        await self._record(model, reply)

    async def _record(self, model: Model, reply: Reply) -> None:
        # What the provider cut off as harmful, or found broken, is not to be acted on.
        is_void = reply.finish in (Finish.REFUSAL, Finish.MALFORMED)
        replied = ModelReplied(
            model=model.info.name,
            text=reply.text,
            reasoning=reply.reasoning,
            calls=() if is_void else map(unwrapped, reply.calls),
            finish=reply.finish,
            finish_detail=reply.finish_detail,
            provider_state=reply.provider_state,
            input_tokens=reply.usage.input_tokens,
        )
        for number, call in enumerate(replied.calls, start=1):
            call.id = f"call_{self.transcript.replies + 1}_{number}"
        stored = self.log.append(replied)
        # The gate can judge the calls during the write, since no call runs before its own start is stored.
        if not replied.calls:
            await stored
