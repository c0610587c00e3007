"""The Markdown of an instruction file: its @path imports, and its comments, which are for people."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_IMPORT = re.compile(r"(?<![^\s(*])@((?:\\ |[^\s@]){1,1024})")
_COMMENT = re.compile(r"<!--.*?(?:-->|\Z)", re.DOTALL)
_PUNCTUATION = ".,;:!?)]'\"*"


def split_imports(text: str) -> tuple[str, list[str]]:
    """The text without its block comments, and each path that it imports. Code imports nothing."""
    if "@" not in text and "<!--" not in text:
        return text, []
    lines, prose = text.split("\n"), []
    for token in reversed(_parser().parse(text)):
        if token.type == "html_block" and token.map:
            start, end = token.map
            if token.content.lstrip().startswith("<!--") and "-->" in token.content:
                lines[start:end] = filter(str.strip, [_COMMENT.sub("", "\n".join(lines[start:end]))])
            prose.append(_COMMENT.sub("", token.content))
        elif token.children:
            prose.append("\n".join(each.content for each in token.children if each.type == "text"))
    found = (
        name.partition("#")[0].rstrip(_PUNCTUATION)
        for each in reversed(prose)
        for name in _IMPORT.findall(each)
    )
    return "\n".join(lines).strip(), [name.replace("\\ ", " ") for name in dict.fromkeys(found) if name]


@cache
def _parser() -> "MarkdownIt":
    # Most files need no parser, and it takes time and memory to load.
    from markdown_it import MarkdownIt

    # With no rule for emphasis, `@__init__.py` stays one word.
    rules = ["backticks", "blockquote", "code", "fence", "heading", "html_block", "list"]
    return MarkdownIt("zero", {"html": True}).enable(rules)
