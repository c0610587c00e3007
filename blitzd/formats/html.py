"""The main content of a web page, as Markdown."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urldefrag, urljoin

from blitz.text import one_line

_MAX_LINKS = 150
_UNSEEN = "//script | //style | //template | //svg | //head"
_PERMALINKS = "//a[starts-with(@href, '#') and (. = '¶' or . = '#' or . = '§')]"
_REFRESH = "string(//meta[translate(@http-equiv, 'REFSH', 'refsh') = 'refresh']/@content)"
_MOVED_TO = re.compile(r"""url\s*=\s*["']?([^"']+)""", re.IGNORECASE)
_BLOCKS = ("p", "div", "br", "li", "tr", "pre", "dt", "dd", "h1", "h2", "h3", "h4", "h5", "h6")


def page_markdown(html: str, url: str) -> str:
    """Call it through `in_child_process`."""
    import trafilatura
    from lxml import etree  # type: ignore[import-untyped]
    from lxml.html import HTMLParser, document_fromstring  # type: ignore[import-untyped]

    # Without huge_tree, lxml silently drops all that follows deep nesting or a large inline picture.
    parser = HTMLParser(encoding="utf-8", remove_comments=True, huge_tree=True)
    try:
        # As bytes, since lxml refuses a string that declares an encoding.
        tree = document_fromstring(html.encode(), parser=parser)
    except etree.ParserError:
        return ""
    title = one_line(tree.findtext("head/title") or "", 300)
    for mark in tree.xpath(_PERMALINKS):
        mark.drop_tree()
    links = _links(tree, url)
    for block in tree.xpath("//pre"):
        _mark_as_code(block)
    main = trafilatura.extract(
        tree, output_format="markdown", include_links=True, include_tables=True, favor_recall=True
    )
    main = main or _all_text(tree)
    # Lists of links are dropped as boilerplate, but on an index they are the content.
    others = [
        f"- [{text}]({to})" for to, text in links.items() if f"({to})" not in main and f"({to}#" not in main
    ]
    if len(others) > _MAX_LINKS:
        others[_MAX_LINKS:] = [f"({len(others) - _MAX_LINKS} more are left out.)"]
    parts = [f"Title: {title}" if title and title not in main[:400] else "", main]
    if others:
        parts.append("\n".join(["Other links on the page:", *others]))
    return "\n\n".join(filter(None, parts))


def _mark_as_code(block: Any) -> None:
    """Make a <pre> plain code: trafilatura takes code with emphasis or links for prose, and escapes it."""
    from lxml import etree

    for line in block.xpath(".//div[not(.//div or .//br)]"):
        if "\n" not in line.text_content()[-1:] + (line.tail or ""):
            line.tail = f"\n{line.tail or ''}"
    etree.strip_tags(block, "a", "b", "strong", "i", "em", "div")
    if block.find(".//code") is None:
        code = block.makeelement("code")
        code.text, block.text = block.text, None
        code.extend(list(block))
        block.append(code)


def _links(tree: Any, url: str) -> dict[str, str]:
    """Make the tree's links absolute. Returns URL -> text of the links to other pages, menu links last."""
    base = url
    with suppress(ValueError):
        base = urljoin(url, tree.xpath("string(//base/@href)"))
    in_menus = set(
        tree.xpath("//a[ancestor::nav or ancestor::header or ancestor::footer or ancestor::aside]")
    )
    links: dict[str, str] = {}
    if moved := _MOVED_TO.search(tree.xpath(_REFRESH)):
        with suppress(ValueError):
            links[urljoin(base, moved[1].strip())] = "This page redirects to"
    for anchor in sorted(tree.xpath("//a[@href]"), key=in_menus.__contains__):
        with suppress(ValueError):
            anchor.set("href", urljoin(base, anchor.get("href").strip()))
            to, text = urldefrag(anchor.get("href")).url, one_line(anchor.text_content(), 100)
            if text and to != url and to.startswith(("http://", "https://")):
                links.setdefault(to, text)
    return links


def _all_text(tree: Any) -> str:
    for element in tree.xpath(_UNSEEN):
        element.drop_tree()
    for element in tree.iter(*_BLOCKS):
        element.tail = f"\n{element.tail or ''}"
    return "\n".join(filter(None, (line.strip() for line in tree.text_content().splitlines())))
