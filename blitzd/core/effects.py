"""What a tool call would do. A tool declares these, and the gate decides on them."""

from dataclasses import dataclass
from pathlib import Path

from blitz.words import Access, Verdict
from blitzd.core.sites import Site


@dataclass(frozen=True)
class Read:
    """Read a file, or anything under a folder. The path is absolute, with links resolved."""

    path: Path


@dataclass(frozen=True)
class Write:
    """Create, change or delete a file. The path is absolute, with links resolved."""

    path: Path


@dataclass(frozen=True)
class Execute:
    """Run a shell command line."""

    command: str
    access: Access = Access.SANDBOX


@dataclass(frozen=True)
class LeavePlan:
    """Leave plan mode, to carry out the plan."""


@dataclass(frozen=True)
class Delegate:
    """Hand work to an agent, whose own calls are judged in their turn."""

    agent: str


@dataclass(frozen=True)
class UseSkill:
    """Load a skill's instructions."""

    name: str


@dataclass(frozen=True)
class WriteUserWide:
    """Change something that Blitz keeps for the runs of every workspace."""

    what: str
    is_code: bool = False


@dataclass(frozen=True)
class UseServer:
    """Call a tool of an MCP server, or read its resources."""

    server: str
    tool: str
    reads: bool
    """The call changes nothing, according to the server or the protocol."""
    only_lists: bool = False
    """The call sends the server nothing that the model wrote, except a cursor."""
    shown_as: str = ""
    """The tool's part of its full name, which may have been cut or had characters replaced."""


@dataclass(frozen=True)
class Visit:
    """Send requests to a site on the web."""

    site: Site
    reads: bool = True
    """The call only loads pages, and neither clicks nor types."""


@dataclass(frozen=True)
class SearchWeb:
    """Send a query to the search engine that the user chose."""

    engine: Site


@dataclass(frozen=True)
class SiteVerdict:
    """The gate's verdict on a site that a running call reaches, as by a redirect. Nobody is asked."""

    verdict: Verdict
    reason: str
    is_named: bool = False
    """An allow rule names the host, so it may lead to a local address."""
    by_rule: bool = False
    """A rule gave the verdict, and not the mode."""


Effect = (
    Read | Write | Execute | LeavePlan | Delegate | UseSkill | WriteUserWide | UseServer | Visit | SearchWeb
)
