import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]


def links(tokens):
    inline = (child for token in tokens for child in token.children or ())
    targets = (child.attrs.get("href") or child.attrs.get("src") for child in inline)
    return [url for url in map(urlsplit, filter(None, targets)) if not url.scheme]


def anchors(tokens):
    headings = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve_and_the_readme_lists_every_page():
    parser = MarkdownIt().enable("table")
    pages = {page: parser.parse(page.read_text()) for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
    broken = []
    for page, tokens in pages.items():
        for url in links(tokens):
            target = (page.parent / unquote(url.path)).resolve() if url.path else page
            if not target.exists() or (url.fragment and url.fragment not in anchors(pages.get(target, []))):
                broken.append(f"{page.name}: {url.geturl()}")

    assert broken == []
    listed = {ROOT / url.path for url in links(pages[ROOT / "README.md"])}
    assert set(ROOT.glob("docs/*.md")) - listed == set()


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
