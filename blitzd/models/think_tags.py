"""Reasoning that a model writes into its text, between tags, where its server does not take it out."""

import re

_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
}
_CODE_OR_TAG = re.compile(r"```|`[^`\n]*`|</?think>")
_MAX_HELD = 64


class ThinkTags:
    """Splits a stream that opens with such a tag. Holds back only what may be part of a tag."""

    def __init__(self) -> None:
        self._held = ""
        self._closer = ""
        self._has_thought = False
        self._is_in_text = False

    def feed(self, written: str, *, is_last: bool) -> tuple[str, str]:
        """Returns the text and the reasoning."""
        if self._is_in_text:
            return written, ""
        rest, self._held = self._held + written, ""
        thoughts: list[str] = []
        while True:
            if self._closer:
                thought, closed, rest = rest.partition(self._closer)
                if not closed:
                    sure = len(thought) if is_last else max(len(thought) - len(self._closer), 0)
                    self._held = thought[sure:]
                    return "", "".join([*thoughts, thought[:sure]])
                thoughts.append(thought)
                self._closer, self._has_thought = "", True
            bare = rest.lstrip()
            if opener := next(filter(bare.startswith, _TAGS), None):
                self._closer, rest = _TAGS[opener], bare.removeprefix(opener).lstrip()
            elif not is_last and len(rest) < _MAX_HELD and any(tag.startswith(bare) for tag in _TAGS):
                self._held = rest
                return "", "".join(thoughts)
            else:
                self._is_in_text = True
                return bare if self._has_thought else rest, "".join(thoughts)


def without_thoughts(text: str) -> tuple[str, str]:
    """A whole text, and the reasoning that was further in it. Tags in code are left alone.

    Some templates write the opening tag themselves, so that the reply has only the closing one.
    """
    if "</think>" not in text:
        return text, ""
    kept, thoughts, done = [], [], 0
    opened: re.Match[str] | None = None
    is_fenced, is_first = False, True
    for mark in _CODE_OR_TAG.finditer(text):
        is_fenced ^= mark[0] == "```"
        if is_fenced or mark[0].startswith("`"):
            continue
        if mark[0] == "<think>":
            opened = mark if text[mark.start() - 1 : mark.start()] == "\n" else None
        elif opened or (is_first and text[mark.start() - 1 : mark.start()] in "\n.!?"):
            kept.append(text[done : opened.start() if opened else 0])
            thoughts.append(text[opened.end() if opened else 0 : mark.start()])
            opened, done = None, mark.end()
        is_first = False
    return ("".join([*kept, text[done:]]).strip(), "".join(thoughts)) if thoughts else (text, "")
