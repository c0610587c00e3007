"""Finds everything that a command line may run. What is not positively understood is marked as such."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from blitzd.policy.shell.lexer import KEYWORDS, Cursor, Phrase, Script, scan
from blitzd.policy.shell.model import UNKNOWN_FOLDER, Findings, Line, Part, Word
from blitzd.policy.shell.options import Options, Words
from blitzd.policy.shell.wrappers import wrapped_by

_HARMLESS = re.compile(
    # In some other encodings a backslash can be the second half of a character.
    r"(LANG|LANGUAGE|LC_[A-Z]+)=(C|POSIX|\w+\.(?i:utf-?8)|)"
    r"|TZ=([\w+-]+(/[\w+-]+)*)?"
    r"|(NO_COLOR|FORCE_COLOR|CLICOLOR|CLICOLOR_FORCE|CARGO_TERM_COLOR|TERM|COLUMNS|LINES|CI|RUST_BACKTRACE"
    r"|PYTHONUNBUFFERED|PYTHONDONTWRITEBYTECODE|PYTHONHASHSEED|GIT_TERMINAL_PROMPT|GIT_OPTIONAL_LOCKS)=[\w-]*"
    r"|(GIT_)?PAGER=(cat)?",
    re.ASCII,
)
# By convention the names that bash and other programs heed are in capitals. These are the exceptions.
_READ_BY_PROGRAMS = re.compile(r".*_proxy|(npm|yarn|pnpm)_.*|histchars|auto_resume")
_LOCAL_VARIABLE = re.compile(r"_?[a-z]\w*|[A-Z]|FILES?|DIR|OUT|MSG|COUNT|RESULT|STATUS|RC", re.ASCII)

_NEVER_PLAIN = (
    {"source", ".", "alias", "unalias", "trap", "shopt", "enable", "hash", "bind", "fc", "history"}
    | {"declare", "typeset", "local", "readonly", "let", "mapfile", "readarray", "getopts"}
    | {"complete", "compgen"}
)
_SETTINGS = re.compile(r"( [-+][euxv]+| [-+][euxv]*o (pipefail|errexit|nounset|xtrace))+")
_EVALUATING = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge", "-v", "-R"}

# tree-sitter's memory grows with the square of a pipeline's length, and its time with that of an error's.
_MAX_TOKENS = 2000
_MAX_PIPES = 200

_CLOSERS = (")", "}", "done", "fi", "esac")
_LOOPS = {"for_statement", "while_statement"}
_STRUCTURES = (
    _LOOPS
    | {"program", "list", "pipeline", "subshell", "compound_statement", "negated_command", "do_group"}
    | {"if_statement", "elif_clause", "else_clause", "case_statement", "case_item"}
)

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=", re.ASCII)


def is_harmless(assignment: Word) -> bool:
    """Whether any program may be given this NAME=value."""
    return assignment.literal and _HARMLESS.fullmatch(assignment.text) is not None


def is_local_variable(name: str) -> bool:
    """Whether only the line itself would read this variable, so long as it isn't exported."""
    return _LOCAL_VARIABLE.fullmatch(name) is not None and not _READ_BY_PROGRAMS.fullmatch(name.lower())


def _test(words: Words) -> bool:
    # `-v 'a[$(command)]'` runs the command.
    return not any(word.may_split for word in words) and not any(
        first.may_start_with("-v") and (not second.literal or "[" in second.text)
        for first, second in pairwise(words)
    )


def _condition(words: Words) -> bool:
    texts = [word.text for word in words]
    return texts[-1:] == ["]]"] and texts.count("]]") == 1 and _EVALUATING.isdisjoint(texts)


def _printf(words: Words) -> bool:
    # Both `-v` and `%n` assign to a variable.
    parsed = Options().parse(words)
    if parsed is None or not parsed.operands:
        return False
    template, *values = parsed.operands
    if not template.literal:
        return template.single and not values
    return not re.search(r"%[^%A-Za-z]*+[hjlLtz]*+n", template.text)


def _names(options: Options) -> Callable[[Words], bool]:
    def check(words: Words) -> bool:
        parsed = options.parse(words)
        return parsed is not None and all(
            word.literal and is_local_variable(word.text) for word in parsed.operands
        )

    return check


_PLAIN_IF: dict[str, Callable[[Words], bool]] = {
    "test": _test,
    "[": _test,
    "[[": _condition,
    "printf": _printf,
    "read": _names(Options("rsd:n:")),
    "unset": _names(Options("v")),
    "export": lambda words: all(map(is_harmless, words)),
    "set": lambda words: bool(_SETTINGS.fullmatch("".join(" " + word.text for word in words))),
    "wait": lambda words: all(word.text in ("$!", "-n") or not word.may_start_with("-") for word in words),
    "jobs": lambda words: Options("lprs").parse(words) is not None,
}


def is_plain(part: Part) -> bool:
    """False for a builtin that may run hidden commands, or alter those after it."""
    check = _PLAIN_IF.get(part.program)
    return check(part.arguments) if check else part.program not in _NEVER_PLAIN


def folder_entered(part: Part) -> Word | None:
    if part.program not in ("cd", "pushd", "popd"):
        return None
    parsed = Options("L" if part.program == "cd" else "").parse(part.arguments)
    operands = parsed.operands if parsed else part.arguments
    if len(operands) != 1 or part.program == "popd" or part.assignments:
        return UNKNOWN_FOLDER
    target = operands[0]
    return Word(target.text, False) if target.text.startswith(("-", "+")) else target


class Role(Enum):
    COMMAND = auto()
    LOOP_VARIABLE = auto()
    DATA = auto()


@dataclass(frozen=True)
class Use:
    role: Role
    in_loop: bool


def uses(script: Script, found: Findings) -> list[tuple[Phrase, Use]]:
    """Each phrase's use, from tree-sitter's parse of the outline. An unknown use counts as a command."""
    outline, offsets = _outline(script)
    known: dict[int, Use] = {}
    if len(script) > _MAX_TOKENS or outline.count("|") > _MAX_PIPES or not found.afford(len(outline)):
        found.doubt("it is too long to follow")
    else:
        root = Parser(Language(tree_sitter_bash.language())).parse(outline.encode()).root_node
        if root.has_error or "select" in script or "coproc" in script:
            found.doubt("its syntax is wrong or unusual")
        else:
            known = dict(_walk(root, found))
    if any(phrase.words and offset not in known for offset, phrase in offsets):
        found.doubt("its syntax is wrong or unusual")
    return [(phrase, known.get(offset, Use(Role.COMMAND, in_loop=True))) for offset, phrase in offsets]


def _outline(script: Script) -> tuple[str, list[tuple[int, Phrase]]]:
    """The script with `w` for each phrase, and the offset of each phrase in that text."""
    outline, offsets = "", []
    for before, token in zip(["\n", *script], script, strict=False):
        if isinstance(token, str):
            outline += token + " "
        else:
            offsets.append((len(outline), token))
            outline += " " if before in _CLOSERS and not token.words else "w "
    return outline + "\n", offsets


def _walk(root: Node, found: Findings) -> Iterator[tuple[int, Use]]:
    stack = [(root, False)]
    while stack:
        parent, in_loop = stack.pop()
        for node in parent.named_children:
            if node.type in _STRUCTURES:
                stack.append((node, in_loop or node.type in _LOOPS))
            elif node.type == "function_definition":
                found.doubt("it defines a function")
            elif (node.text or b"").strip() == b"w" and (role := _role(node, parent)):
                yield node.start_byte, Use(role, in_loop)
            else:
                found.doubt("its syntax is wrong or unusual")


def _role(node: Node, parent: Node) -> Role | None:
    match parent.type, node.type:
        case _, "command":
            return Role.COMMAND
        case "for_statement", "variable_name":
            return Role.LOOP_VARIABLE
        case "for_statement" | "case_statement" | "case_item", "word" | "extglob_pattern":
            return Role.DATA
    return None


def parse_line(line: str) -> Line:
    found = Findings()
    # bash uses \x01 and \x7f to mark quoting internally, and sometimes mishandles them in input.
    if re.search("[\0\x01\x7f]", line):
        found.doubt("it has a control character")
    _Walk(found).text(line)
    return found.line()


@dataclass(frozen=True)
class _Walk:
    found: Findings
    assignments: tuple[str, ...] = ()
    in_loop: bool = False

    def text(self, text: str) -> None:
        if self.found.afford_reading(text):
            self._script(scan(Cursor(text, self.found)))

    def _script(self, script: Script) -> None:
        for phrase, use in uses(script, self.found):
            walk = replace(self, in_loop=self.in_loop or use.in_loop)
            if use.role is Role.LOOP_VARIABLE:
                self._sets(" ".join(phrase.sources))
            with self.found.deeper() as allowed:
                for inner in phrase.substitutions if allowed else ():
                    walk._script(inner)
            self._redirects(phrase)
            if use.role is Role.COMMAND:
                walk._phrase(phrase)

    def _redirects(self, phrase: Phrase) -> None:
        self.found.redirects += phrase.redirects
        for redirect in phrase.redirects:
            if redirect.target.may_start_with("/dev/tcp/") or redirect.target.may_start_with("/dev/udp/"):
                self.found.doubt("a redirect may open a network connection", hides_commands=False)

    def _phrase(self, phrase: Phrase) -> None:
        names = []
        for source in phrase.sources:
            if not (match := _ASSIGNMENT.match(source)):
                break
            names.append(match[1])
        assignments, words = phrase.words[: len(names)], phrase.words[len(names) :]
        if not words:
            for name, assignment in zip(names, assignments, strict=True):
                if not is_harmless(assignment):
                    self._sets(name)
        elif names == ["IFS"] and words[0].text == "read":
            self._command(words)
        else:
            self._with(assignments)._command(words)

    def _command(self, words: Words) -> None:
        if not words or not self.found.afford(len(words)):
            return
        if not words[0].literal:
            self.found.doubt("a program's name comes from an expansion")
            return
        part = Part(tuple(words), self.assignments)
        # After `time`, bash would read these words as syntax. It reads `a[ ]=1` as syntax anywhere.
        if part.program in KEYWORDS or re.match(r"-|\w+(\[|\+?=)", part.program):
            self.found.doubt("its syntax is wrong or unusual")
        if not is_plain(part):
            self.found.doubt(
                f"`{part.program}` here can run other commands or change what they do",
                hides_commands=not _only_sets_up(part),
            )
        if folder := folder_entered(part):
            self._enters(folder)
        self._add(part)

    def _add(self, part: Part) -> None:
        wrapped = wrapped_by(part)
        if wrapped.unclear:
            self.found.doubt(wrapped.unclear)
        for folder in wrapped.folders:
            self._enters(folder)
        parts, at = self.found.parts, len(self.found.parts)
        parts.append(part)
        inner = self._with(wrapped.assignments)
        with self.found.deeper() as allowed:
            for words in wrapped.commands if allowed else ():
                inner._command(words)
            if allowed and wrapped.script:
                inner.text(wrapped.script)
        # A wrapper that is named by a path may be any program at all.
        if wrapped.passive and len(parts) > at + 1 and part.program == part.name:
            parts[at] = replace(part, passive=True)

    def _with(self, assignments: Words) -> "_Walk":
        added = tuple(word.text for word in assignments if not is_harmless(word))
        return replace(self, assignments=self.assignments + added)

    def _sets(self, name: str) -> None:
        if not is_local_variable(name):
            self.found.doubt(
                "it sets a variable that can change what later commands do", hides_commands=False
            )

    def _enters(self, folder: Word) -> None:
        repeats = self.in_loop and not folder.text.startswith("/")
        self.found.folders.append(Word(folder.text, False) if repeats else folder)


def _only_sets_up(part: Part) -> bool:
    """`source FILE` and `export NAME=VALUE`, which hide no more than running a script does."""
    if part.program in ("source", "."):
        return len(part.words) == 2 and part.words[1].literal and not part.words[1].text.startswith("/dev/")
    return part.program == "export" and all(_ASSIGNMENT.match(word.text) for word in part.arguments)
