"""The fixed vocabularies. Each word is spelled the same in the API, JSON, flags and settings."""

from enum import StrEnum

READING_TOOLS = ("read_file", "list_files", "glob", "grep")
"""The default tools of a new agent."""


MCP_SERVERS_VARIABLE = "BLITZ_MCP_SERVERS"
"""A caller's variable that holds extra MCP servers, in the form of .mcp.json. Its value is kept secret."""


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    DONE = "done"
    LIMITED = "limited"
    FAILED = "failed"
    STOPPED = "stopped"


ENDED = frozenset({State.DONE, State.LIMITED, State.FAILED, State.STOPPED})


class Reason(StrEnum):
    """Why a run waits, or why it ended as it did."""

    APPROVAL = "approval"
    QUESTION = "question"
    TASKS = "tasks"
    BUDGET = "budget"
    CREDENTIALS = "credentials"
    PROVIDER = "provider"
    BRANCH = "branch"
    REVIEW = "review"

    MAX_TURNS = "max_turns"
    TIMEOUT = "timeout"
    MAX_COST = "max_cost"

    MODEL = "model"
    LOOP = "loop"
    CHECK = "check"
    SCHEMA = "schema"
    SETUP = "setup"
    HOOK = "hook"
    DEPENDENCY = "dependency"
    MERGE = "merge"
    INTERNAL = "internal"

    USER = "user"
    PARENT = "parent"


class Mode(StrEnum):
    """Permission modes, from the strictest to the loosest."""

    PLAN = "plan"
    DONT_ASK = "dont-ask"
    DEFAULT = "default"
    ACCEPT_EDITS = "accept-edits"
    AUTO = "auto"
    BYPASS = "bypass"

    def is_looser_than(self, other: "Mode") -> bool:
        return list(Mode).index(self) > list(Mode).index(other)


class Verdict(StrEnum):
    """What a rule or the gate says of a call, from the loosest to the strictest."""

    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


class ProofVerdict(StrEnum):
    """What a passing check is worth, from the most to the least."""

    PROVEN = "proven"
    PASSED = "passed"
    TESTS_CHANGED = "tests_changed"


class LandingState(StrEnum):
    PLANNED = "planned"
    QUEUED = "queued"
    REVISING = "revising"
    WAITING = "waiting"
    LANDING = "landing"

    LANDED = "landed"
    EMPTY = "empty"
    FAILED = "failed"
    STOPPED = "stopped"


UNDER_WAY = frozenset({LandingState.QUEUED, LandingState.REVISING, LandingState.LANDING})
"""The states of a landing that goes on without a person."""
IN_QUEUE = UNDER_WAY | {LandingState.WAITING}


class ItemState(StrEnum):
    """How far an item of a batch has come."""

    PENDING = "pending"
    WORKING = "working"

    LANDED = "landed"
    DONE = "done"
    WAITING = "waiting"
    LIMITED = "limited"
    FAILED = "failed"
    STOPPED = "stopped"
    SKIPPED = "skipped"


class Decider(StrEnum):
    """Who or what gave a verdict."""

    RULE = "rule"
    MODE = "mode"
    GUARD = "guard"
    HOOK = "hook"
    REVIEWER = "reviewer"
    PERSON = "person"


class Rewind(StrEnum):
    """What a rewind can be limited to."""

    CONVERSATION = "conversation"
    FILES = "files"


class Remember(StrEnum):
    """How long an approval holds, beyond its own call."""

    SESSION = "session"
    ALWAYS = "always"
    EDITS = "edits"
    """For the session, and for every edit of the workspace."""


class SandboxState(StrEnum):
    ON = "on"
    OFF = "off"
    UNAVAILABLE = "unavailable"


class Access(StrEnum):
    """What a command can reach."""

    SANDBOX = "sandbox"
    NETWORK = "network"
    HOST = "host"


class Agency(StrEnum):
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    EXTREME = "extreme"


class Effort(StrEnum):
    MINIMAL = "minimal"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    XHIGH = "xhigh"
    MAX = "max"


class RequestKind(StrEnum):
    APPROVAL = "approval"
    QUESTION = "question"


class Outcome(StrEnum):
    """How a request was closed."""

    APPROVED = "approved"
    DENIED = "denied"
    ANSWERED = "answered"
    WITHDRAWN = "withdrawn"


class CallStatus(StrEnum):
    OK = "ok"
    ERROR = "error"
    REFUSED = "refused"
    INTERRUPTED = "interrupted"


class HookOutcome(StrEnum):
    PASSED = "passed"
    BLOCKED = "blocked"
    FAILED = "failed"


class Sender(StrEnum):
    """Who wrote a message to the model."""

    USER = "user"
    BLITZ = "blitz"
    TASK = "task"


class Level(StrEnum):
    INFO = "info"
    WARNING = "warning"


class Layer(StrEnum):
    """Where a setting comes from, from the weakest to the strongest."""

    DEFAULT = "default"
    USER = "user"
    PROJECT = "project"
    WORKSPACE = "workspace"
    ENVIRONMENT = "environment"


class Health(StrEnum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


USERS_COMMAND = "user"
"""The purpose of a command that the person typed as !COMMAND."""
