"""The pages of one browser, and a model's actions on the newest page."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from playwright.async_api import (
    BrowserContext,
    ConsoleMessage,
    Dialog,
    Error,
    Locator,
    Page,
    Request,
    Response,
)
from playwright.async_api import TimeoutError as PlaywrightTimeoutError

from blitz.text import one_line, sendable
from blitzd.core.errors import ToolError
from blitzd.web.browser import outline
from blitzd.web.browser.message_log import MessageLog

_MAX_TABS = 5
_ACT_SECONDS = 5
_SETTLE_SECONDS = 2
_QUIET_SECONDS = 0.15
_REFERENCE = re.compile(r"\[?(?:ref=)?((?:f\d+)?e\d+)\]?")
_OBSTACLE = re.compile(r"element is not \w+|did not find some options|<.*intercepts pointer events")
_SHOWS_ERROR_PAGE = re.compile("net::ERR_(?!ABORTED)")


class Tabs:
    def __init__(self, context: BrowserContext, notes: MessageLog) -> None:
        self.console = MessageLog(60, 400)
        self._context = context
        self._notes = notes
        self._loading: set[Request] = set()
        self._navigation: Request | None = None
        """The current page's request for its next document, until that is answered."""
        self._was_active = False
        self._crashed = False
        self._outline_lines: list[str] = []
        self._outlined: Page | None = None
        context.on("page", self._adopt)
        context.on("dialog", self._accept)
        context.on("console", self._log)
        context.on("weberror", lambda raised: self.console.add(f"uncaught: {_trace(raised.error)}"))
        context.on("request", self._began)
        context.on("response", lambda response: self._answered(response.request))
        context.on("requestfinished", self._ended)
        context.on("requestfailed", self._ended)

    async def is_alive(self) -> bool:
        # `Browser.is_connected` stays true if it is Playwright's driver that died.
        try:
            await self._context.cookies("http://localhost")
        except Exception:
            return False
        return not self._crashed

    @property
    def url(self) -> str | None:
        return self._context.pages[-1].url if self._context.pages else None

    @property
    def urls(self) -> list[str]:
        return [page.url for page in self._context.pages]

    def describe(self, target: str) -> str:
        """The outline's line for an element reference, to show to a person who must approve the call."""
        reference = _REFERENCE.fullmatch(target.strip())
        lines = (line for line in self._outline_lines if reference and f"[ref={reference[1]}]" in line)
        return one_line(next(lines, "").lstrip(" -"), 200)

    async def open(self, url: str, seconds: float) -> str:
        with _as_tool_errors():
            for popup in self._context.pages[1:]:
                await popup.close()
            page = self._page if self.url else await self._context.new_page()
            self._loading.clear()
            self._navigation = None
            response = await _go(page, url, seconds)
            if response and not response.ok:
                self._notes.add(f"The status is {response.status}.")
            await self._settle()
            return await self.read(None, 1)

    async def read(self, target: str | None, part: int) -> str:
        with _as_tool_errors():
            if target:
                element = await self._find(target)
                lines = outline.lines_of(await element.aria_snapshot(mode="ai", timeout=0))
                # Only the latest snapshot's references work, so take one of the whole page again.
                await self._outline()
            else:
                lines = await self._outline()
            return await self._titled(outline.part_of(lines, part))

    async def click(self, target: str) -> str:
        # If Playwright waited for the next page, a slow page would look like a failed click.
        return await self._act(target, lambda it: it.click(timeout=_ACT_SECONDS * 1000, no_wait_after=True))

    async def type(self, target: str, text: str, *, submit: bool) -> str:
        timeout = _ACT_SECONDS * 1000

        async def enter(element: Locator) -> None:
            if await element.evaluate("element => element.tagName", timeout=timeout) == "SELECT":
                await element.select_option(text, timeout=timeout)
            else:
                await element.fill(text, timeout=timeout)
            if submit:
                await element.press("Enter", timeout=timeout, no_wait_after=True)

        return await self._act(target, enter)

    async def screenshot(self, target: str | None) -> tuple[str, bytes]:
        with _as_tool_errors():
            subject = await self._find(target) if target else self._page
            return await self._titled(""), await subject.screenshot(timeout=3 * _ACT_SECONDS * 1000)

    @property
    def _page(self) -> Page:
        if not self._context.pages:
            raise ToolError("No page is open. Use the action `open`.")
        return self._context.pages[-1]

    async def _act(self, target: str, action: Callable[[Locator], Awaitable[None]]) -> str:
        with _as_tool_errors():
            self._refuse_if_stale(target)
            page, url, before = self._page, self.url, await self._outline()
            try:
                await action(await self._find(target))
            except Error:
                # A popup's button may close it.
                if not (page.is_closed() and self.url):
                    raise
            await self._settle()
            after = await self._outline()
            is_same = page is self._page and url == self.url
            return await self._titled(
                outline.changes(before, after) if is_same else outline.part_of(after, 1)
            )

    def _refuse_if_stale(self, target: str) -> None:
        """Each tab counts its references from e1, and a popup may open or close between two calls."""
        if _REFERENCE.fullmatch(target.strip()) and self._page is not self._outlined:
            raise ToolError(f"{target} is of another page than the current one. Read the page first.")

    async def _find(self, target: str) -> Locator:
        self._refuse_if_stale(target)
        reference = _REFERENCE.fullmatch(target.strip())
        found = self._page.locator(f"aria-ref={reference[1]}" if reference else target)
        try:
            count = await found.count()
        except Error:
            if not reference:
                raise
            # The element's frame is gone.
            count = 0
        if count != 1:
            raise ToolError(
                f"{target} matches {count or 'no'} elements. Read the page, and give a ref from it."
            )
        return found

    async def _outline(self) -> list[str]:
        # No timeout here: the tool call has its own, at which a frozen page's browser is ended.
        page = self._page
        self._outline_lines = outline.lines_of(await page.aria_snapshot(mode="ai", timeout=0))
        self._outlined = page
        return self._outline_lines

    async def _titled(self, text: str) -> str:
        title = one_line(sendable(await self._page.title()), 200)
        return f"{title or 'Untitled'} ({one_line(self._page.url, 500)})\n{text}".rstrip()

    async def _settle(self) -> None:
        """Wait for any navigation, then briefly for requests to stop, which on some pages they never do."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        while True:
            self._was_active = False
            await asyncio.sleep(_QUIET_SECONDS)
            if self._navigation and not self._navigation.frame.page.is_closed():
                deadline = time.monotonic() + _SETTLE_SECONDS
            elif time.monotonic() > deadline or not (self._was_active or self._loading):
                break
        self._loading.clear()

    def _began(self, request: Request) -> None:
        if request.resource_type not in ("eventsource", "media"):
            self._loading.add(request)
        # A popup's first request has no frame yet.
        with suppress(Error, ToolError):
            if request.is_navigation_request() and request.frame is self._page.main_frame:
                self._navigation = request

    def _answered(self, request: Request) -> None:
        if request is self._navigation:
            self._navigation = None

    def _ended(self, request: Request) -> None:
        self._loading.discard(request)
        self._answered(request)
        self._was_active = True

    async def _adopt(self, page: Page) -> None:
        self._was_active = True
        page.on("crash", self._crash)
        page.on(
            "download", lambda it: self._notes.add(f"The download of {it.suggested_filename} was refused.")
        )
        page.on("filechooser", lambda _: self._notes.add("The page asked for a file, and got none."))
        if len(self._context.pages) > _MAX_TABS:
            self._notes.add(f"A popup was closed, since {_MAX_TABS} pages are open.")
            with suppress(Error):
                await page.close()
        elif len(self._context.pages) > 1 and page.url.startswith(("http", "blob:")):
            self._notes.add("A popup opened, and is now the current page.")

    def _crash(self, _: Page) -> None:
        self._crashed = True

    async def _accept(self, dialog: Dialog) -> None:
        self._notes.add(f"A dialog ({dialog.type}) was accepted: {dialog.message}")
        with suppress(Error):
            await dialog.accept(dialog.default_value)

    def _log(self, message: ConsoleMessage) -> None:
        source = message.location["url"] if message.type == "error" else ""
        self.console.add(f"{message.type}: {message.text}" + (f" ({source})" if source else ""))


async def _go(page: Page, url: str, seconds: float) -> Response | None:
    """Navigate to the URL. A failure leaves nothing behind that would break the next call."""
    try:
        return await page.goto(url, wait_until="domcontentloaded", timeout=seconds * 1000)
    except PlaywrightTimeoutError:
        # The page is frozen, or would go on waiting.
        await page.close()
        raise
    except Error as error:
        if _SHOWS_ERROR_PAGE.search(error.message):
            # Chromium loads its error page a moment later, which would interrupt another `goto`.
            with suppress(Error):
                await page.wait_for_event("load", timeout=_ACT_SECONDS * 1000)
        raise


def cause_of(error: Error) -> str:
    """Playwright's first line without the method's name, plus the obstacle that its call log names."""
    first = re.sub(r"^\w+\.\w+: (Error: )?", "", error.message.partition("\n")[0]).rstrip(".")
    return one_line(sendable(": ".join([first, *_OBSTACLE.findall(error.message)[-1:]])), 500) + "."


def _trace(error: Error) -> str:
    return error.stack or error.message


@contextmanager
def _as_tool_errors() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise ToolError(cause_of(error)) from None
