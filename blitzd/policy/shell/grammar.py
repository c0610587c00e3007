"""Finds the role of each phrase, by parsing the line's outline with tree-sitter-bash."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from blitzd.policy.shell.findings import Findings
from blitzd.policy.shell.tokens import Phrase, Script

# The parser's memory grows with the square of a pipeline's length, and its time with that of an error's.
_MAX_TOKENS = 2000
_MAX_PIPES = 200

_CLOSERS = (")", "}", "done", "fi", "esac")
_LOOPS = {"for_statement", "while_statement"}
_STRUCTURES = (
    _LOOPS
    | {"program", "list", "pipeline", "subshell", "compound_statement", "negated_command", "do_group"}
    | {"if_statement", "elif_clause", "else_clause", "case_statement", "case_item"}
)


class Role(Enum):
    COMMAND = auto()
    LOOP_VARIABLE = auto()
    DATA = auto()


@dataclass(frozen=True)
class Use:
    role: Role
    in_loop: bool


def uses(script: Script, found: Findings) -> list[tuple[Phrase, Use]]:
    """Each phrase with its use. One whose use can't be told counts as a command."""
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
    """The script with `w` for each phrase, and where each of those is."""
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
