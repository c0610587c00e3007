"""The messages of the commits that Blitz makes: the project's style, and a plain one that needs no model."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from blitz.text import sendable
from blitzd.process.git import Git

_WIDTH = 72
_MAX_SUBJECT = 100
_MAX_BODY = 2000
_MAX_NAMED = 8
_RECENT = 15
_TYPE = re.compile(r"(feat|fix|docs|style|refactor|perf|tests?|build|ci|chore|revert)(\([^)]*\))?!?: ")
_GREETING = re.compile(
    r"^((hi|hey|hello|ok|okay|now|also|next|then|thanks|thank you|great|good|nice|please|just)\b[\s,.!:]+"
    r"|(can|could|would|will) you\s+|(i'd like|i would like|i want|i need) (you )?to\s+|let's\s+|@\S+\s+)+",
    re.IGNORECASE,
)
_FAREWELL = re.compile(r"[\s,]*\b(please|thanks|thank you|for me)\W*$", re.IGNORECASE)
_CHAT = re.compile(
    r"let me know|hope (this|that)|feel free|happy to|anything else|would you like|if you (need|want|'d like)"
    r"|^(sure|certainly|okay|of course|done|all done|thanks)\b[,.!]"
    r"|^here('s| is| are)\b|^I('ve|'ll|'m| have)?\s",
    re.IGNORECASE,
)
_PERSONAL = re.compile(r"\b(i|me|my|you|your|we|why|what|how)\b", re.IGNORECASE)
_VERBS = {"A": "Add", "M": "Change", "T": "Change", "D": "Remove"}


@dataclass(frozen=True)
class CommitStyle:
    recent: Sequence[str]
    """The messages of the latest commits, except merges."""

    @classmethod
    async def of(cls, git: Git) -> Self:
        log = await git.run(
            "log", "-z", "--no-merges", "--no-show-signature", f"-{_RECENT}", "--format=%B", "HEAD"
        )
        return cls([sendable(message.strip()) for message in log.out.split("\0") if message.strip()])

    @property
    def is_conventional(self) -> bool:
        return self._mostly([bool(_TYPE.match(message)) for message in self.recent])

    def subject(self, text: str, files: Sequence[str]) -> str:
        """`text`, with a type if the project's subjects have one, and with their first letter's case."""
        if not text or re.match(r"[\w-]+(\([^)]*\))?!?: ", text):
            return text
        typed = self.is_conventional
        starts = [_TYPE.sub("", each, 1)[:1] for each in self.recent if bool(_TYPE.match(each)) == typed]
        is_lower = self._mostly([start.islower() for start in starts]) and (typed or len(starts) > 2)
        if text.split()[0][1:].islower():
            text = (text[0].lower() if is_lower else text[0].upper()) + text[1:]
        return f"{_type_of(text, files)}: {text}" if self.is_conventional else text

    def _mostly(self, facts: Sequence[bool]) -> bool:
        return any(facts) and sum(facts) * 2 >= len(facts)


def plain_message(prompt: str, files: dict[str, str], style: CommitStyle) -> str:
    """What was asked as the subject, and the files as the body. `files` has git's status letter for each."""
    asked = _GREETING.sub("", prompt.strip()).partition("\n")[0]
    asked = _FAREWELL.sub("", re.split(r"(?<=[.!?])\s", asked)[0]).rstrip(".:!? ")
    subject = style.subject(asked, list(files))
    if len(asked.split()) < 2 or len(subject) > _WIDTH or _PERSONAL.search(asked):
        more = f" and {len(files) - 1} more" if len(files) > 1 else ""
        first = next(iter(files), "the project")
        subject = style.subject(f"Update {Path(first).name[:40]}{more}", list(files))
    return sendable(f"{' '.join(subject.split())}\n\n{_plain_body(files)}".strip())


def from_reply(reply: str, files: dict[str, str], style: CommitStyle) -> str | None:
    """The message in a model's reply, less any talk around it. None if it holds none."""
    text = re.sub(r"(?s)<think>.*?</think>", "", reply)
    if fenced := re.search(r"(?ms)\A(?:[^\n]*:)?\s*^```\w*\n(.*?)^```", text):
        text = fenced[1]
    lines = [kept for line in text.strip().splitlines() if (kept := _without_chat(line)) is not None]
    subject, _, body = "\n".join(lines).strip().partition("\n")
    subject = re.sub(r"(?i)^(subject|commit message):\s*", "", subject.strip("*#\"' ")).rstrip(".")
    if len(subject.split()) < 2 or len(subject) > _MAX_SUBJECT or subject.startswith(("{", "<")):
        return None
    body = body.strip()
    if len(body) > _MAX_BODY:
        body = body[:_MAX_BODY].rsplit("\n", 1)[0]
    return sendable(
        f"{style.subject(subject, list(files))}\n\n{_wrapped(body) or _plain_body(files)}".strip()
    )


def _without_chat(line: str) -> str | None:
    sentences = re.split(r"(?<=[.!?])\s+", line.rstrip())
    kept = [sentence for sentence in sentences if not _CHAT.search(sentence)]
    return " ".join(kept) if kept else None


def _plain_body(files: dict[str, str]) -> str:
    sentences = []
    for verb in dict.fromkeys(_VERBS.values()):
        if names := [" ".join(name.split()) for name, status in files.items() if _VERBS.get(status) == verb]:
            more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
            sentences.append(f"{verb} {', '.join(names[:_MAX_NAMED])}{more}.")
    return _wrapped(" ".join(sentences))


def _wrapped(body: str) -> str:
    return "\n".join(
        textwrap.fill(
            line,
            _WIDTH,
            subsequent_indent="  " if line.startswith(("- ", "* ")) else "",
            break_long_words=False,
            break_on_hyphens=False,
        )
        for line in body.splitlines()
    )


def _type_of(subject: str, files: Sequence[str]) -> str:
    if files and all(name.lower().endswith((".md", ".rst")) or name.startswith("docs/") for name in files):
        return "docs"
    if files and all(re.search(r"(^|[/_.])(tests?|specs?)[/_.]", name) for name in files):
        return "test"
    verbs = {
        "fix": "fix|repair|correct|mend|handle|prevent|stop|resolve",
        "feat": "add|implement|support|create|introduce|allow|write",
        "refactor": "refactor|rename|move|extract|simplify|split|clean",
    }
    return next((name for name, words in verbs.items() if re.match(rf"(?i)({words})\b", subject)), "chore")
