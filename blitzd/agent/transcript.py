"""Where a conversation stands, as a fold over its log. The loop reads its next step from this."""

from blitz.v1 import events_pb2 as ev
from blitz.words import CallStatus, Sender
from blitzd.agent.context import Context, Entry
from blitzd.agent.repeats import Repeats
from blitzd.core.events import body_of
from blitzd.core.model import NOT_A_TURN, AssistantMessage, Finish, ToolMessage, UserMessage

CONTEXT_TOPIC = "context"
COMPACTED_TOPIC = "compacted"


class Transcript:
    def __init__(self) -> None:
        self.context = Context()
        self.system = ev.SystemChanged()
        self.repeats = Repeats()
        self.undelivered: dict[int, ev.MessageQueued] = {}
        self.unanswered: dict[str, ev.ToolCall] = {}
        self.started: dict[str, ev.ToolStarted] = {}
        self.last_reply: ev.ModelReplied | None = None
        """The model's reply, for as long as nothing has followed it."""
        self.replies = 0
        self.fruitless_replies = 0
        """Replies in a row that held neither a call nor a whole answer."""
        self.failed_checks = 0
        self.check: ev.CommandFinished | None = None
        """The check of the answer that stands."""
        self.hooks: ev.CommandFinished | None = None
        """What the project's hooks said of it."""
        self.request = ev.MessageQueued()
        """The last message of the user's to be delivered."""
        self.said = ""
        """The last thing that the model said in this run."""
        self.relayed = False
        """This run has passed on a task's answer as its own."""
        self.warned_of_size = False
        self._results: dict[str, ToolMessage | None] = {}
        self._cut_off = False

    @property
    def is_answered(self) -> bool:
        reply = self.last_reply
        return reply is not None and _is_answer(reply) and not self.undelivered

    def apply(self, event: ev.Event) -> None:
        self.repeats.apply(event)
        self._converse(event)
        match body := body_of(event):
            case ev.RunCreated():
                self.said, self._cut_off = "", False
            case ev.RunConfigured():
                self.fruitless_replies, self.failed_checks = 0, 0
                self.check = self.hooks = None
                self.relayed = False
            case ev.CommandFinished(purpose="check"):
                self.check = body
                self.failed_checks += not body.passed
            case ev.CommandFinished(purpose="hook"):
                self.hooks = body
                self.failed_checks += not body.passed
            case ev.Notice() if body.topic == CONTEXT_TOPIC:
                self.warned_of_size = True
            case ev.ContextCompacted():
                self.context.compact(body, event.run)
                self.warned_of_size = False

    def _converse(self, event: ev.Event) -> None:
        match body := body_of(event):
            case ev.SystemChanged():
                self.system = body
                self.context.preamble_size = body.ByteSize()
            case ev.MessageQueued():
                self.undelivered[event.seq] = body
            case ev.MessagesDelivered():
                for seq in body.messages:
                    self._deliver(self.undelivered.pop(seq), event)
            case ev.MessagesWithdrawn():
                for seq in body.messages:
                    del self.undelivered[seq]
            case ev.ModelReplied():
                self._add_reply(body, event.seq)
            case ev.ToolStarted():
                self.started[body.call] = body
            case ev.ToolFinished():
                self._add_result(body, event.seq)

    def _deliver(self, message: ev.MessageQueued, event: ev.Event) -> None:
        self.last_reply = self.check = self.hooks = None
        if message.sender == Sender.USER:
            self.request, self._cut_off = message, False
            self.context.add(Entry(event.seq, UserMessage(message.text), task_of=event.run))
        else:
            tag = "task_report" if message.sender == Sender.TASK else "blitz"
            self.context.add(Entry(event.seq, UserMessage(f"<{tag}>{message.text}</{tag}>")))
        for attached in message.attachments:
            text = f'<attachment path="{attached.path}">\n{attached.text}\n</attachment>'
            self.context.add(Entry(event.seq, UserMessage(text, tuple(attached.media))))

    def _add_reply(self, reply: ev.ModelReplied, seq: int) -> None:
        calls = list(reply.calls)
        message = AssistantMessage(reply.model, reply.text, calls, reply.reasoning, reply.provider_state)
        if reply.input_tokens:
            self.context.count(reply.input_tokens)
        self.context.add(Entry(seq, message))
        self.last_reply = reply
        self.relayed |= reply.finish == Finish.RELAYED
        self.replies += reply.finish not in NOT_A_TURN
        self.fruitless_replies = 0 if calls or _is_answer(reply) else self.fruitless_replies + 1
        if reply.text.strip():
            self.said = self.said + reply.text if self._cut_off else reply.text
            self._cut_off = reply.finish == Finish.LENGTH
        self._cut_off &= not calls
        self.unanswered = {call.id: call for call in calls}
        self._results = dict.fromkeys(self.unanswered)

    def _add_result(self, result: ev.ToolFinished, seq: int) -> None:
        del self.unanswered[result.call]
        self.started.pop(result.call, None)
        self._results[result.call] = ToolMessage(
            result.call, result.output, result.status != CallStatus.OK, tuple(result.media)
        )
        # Results enter together and in the order of their calls, whichever ended first.
        if not self.unanswered:
            self.last_reply = None
            for message in filter(None, self._results.values()):
                self.context.add(Entry(seq, message))


def _is_answer(reply: ev.ModelReplied) -> bool:
    whole = reply.finish not in (Finish.LENGTH, Finish.REFUSAL, Finish.INTERRUPTED)
    return whole and not reply.calls and bool(reply.text.strip())
