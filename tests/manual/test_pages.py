import re
import shlex
from urllib.parse import unquote, urlsplit

import click
import pytest

from blitzctl.main import CommandsOrPrompt
from blitzd.settings.files import parse
from tests.manual.generated import commands_below, pages
from tests.manual.pages import PAGES, ROOT, blocks, tokens_of, transcript


def links(tokens):
    inline = (child for token in tokens for child in token.children or ())
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in inline)
    return [url for url in map(urlsplit, filter(None, targets)) if not url.scheme]


def anchors(tokens):
    headings = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def command_lines(page):
    """What the page has a person type: in shell blocks, in transcripts, and in backticks."""
    for block in blocks(page, "sh"):
        yield from block.content.replace("\\\n", "").splitlines()
    for block in blocks(page, "console"):
        yield from (command for command, _ in transcript(block))
    yield from (
        child.content
        for token in tokens_of(page)
        for child in token.children or ()
        if child.type == "code_inline" and "…" not in child.content and "[" not in child.content
    )


def check_words(line):
    """Raises if a `blitz` on that line names a subcommand or an option that there is not."""
    for found in re.finditer(r"(?:^|\| |&& |\$\(|\w=\S+ )blitz ((?:\"[^\"]*\"|'[^']*'|[^|&;#>)])*)", line):
        command, words = CommandsOrPrompt("blitz"), shlex.split(found[1])
        context = click.Context(command)
        if not words or words[0] in ("--help", "--version"):
            continue
        if not command.get_command(context, words[0]):
            assert not re.fullmatch("[a-z]+", words[0]), f"no command {words[0]}"
            words.insert(0, "run")
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            _, command, words = command.resolve_command(context, words)
        known = {name for each in command.get_params(context) for name in (*each.opts, *each.secondary_opts)}
        flags = words[: words.index("--")] if "--" in words else words
        assert {word.partition("=")[0] for word in flags if re.match("--?[a-z]", word)} <= known


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_use_only_commands_options_and_settings_that_exist(page):
    for line in command_lines(page):
        check_words(line)
    for block in blocks(page, "toml"):
        assert parse(block.content, page)[1] == []


@pytest.mark.parametrize("line", ["blitz lnad run-1", "blitz worktrees lst", 'x | blitz --bg --lnad "a | b"'])
def test_a_wrong_example_is_caught(line):
    with pytest.raises((AssertionError, click.UsageError)):
        check_words(line)


def test_the_lists_of_commands_and_settings_are_those_of_the_code():
    stale = [page.name for page, text in pages().items() if page.read_text() != text]

    assert stale == [], "Run `make docs`."


def test_the_help_of_each_command_has_an_example_of_it():
    _, *commands = commands_below(CommandsOrPrompt("blitz"), "blitz")

    assert [path for path, command in commands if "blitz " not in (command.epilog or "")] == []


def test_links_resolve_and_the_readme_lists_every_page():
    parsed = {page: tokens_of(page) for page in PAGES}
    broken = []
    for page, tokens in parsed.items():
        for url in links(tokens):
            target = (page.parent / unquote(url.path)).resolve() if url.path else page
            if not target.exists() or (url.fragment and url.fragment not in anchors(parsed.get(target, []))):
                broken.append(f"{page.name}: {url.geturl()}")

    assert broken == []
    listed = {ROOT / url.path for url in links(parsed[ROOT / "README.md"])}
    assert set(ROOT.glob("docs/**/*.md")) - listed == set()


def test_the_source_files_that_the_contributors_pages_name_exist():
    text = (ROOT / "CONTRIBUTING.md").read_text() + (ROOT / "docs/architecture.md").read_text()
    named = set(re.findall(r"`([\w/]+/\w+\.(?:py|js|proto))`", text))
    examples = {
        "blitzd/drivers/echo.py",
        "blitzd/tools/count_words.py",
        "tests/e2e/test_count_words.py",
        "blitzctl/commands/result.py",
    }

    found = {
        name for name in named if any((ROOT / top / name).exists() for top in (".", "blitzd", "blitzctl"))
    }

    assert named - found - examples == set()
