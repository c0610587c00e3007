"""The manual's pages, parsed."""

from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


@cache
def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page, *languages):
    """The page's fenced blocks in those languages."""
    return [token for token in tokens_of(page) if token.type == "fence" and token.info in languages]


def transcript(block):
    """The commands of a `console` block, each with the output that is shown for it."""
    steps = []
    for line in block.content.replace("\\\n", "").splitlines():
        if line.startswith("$ "):
            steps.append((line[2:], []))
        else:
            steps[-1][1].append(line)
    return steps
