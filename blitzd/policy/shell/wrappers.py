"""Programs that run another command, which is named in their arguments."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from blitzd.policy.shell.model import UNKNOWN_FOLDER, Part, Word
from blitzd.policy.shell.options import Options, Words

_SUPPLIED = Word("(its input)", False)


@dataclass(frozen=True)
class Wrapped:
    commands: list[Words] = field(default_factory=list)
    script: str | None = None
    assignments: Words = ()
    folders: Words = ()
    passive: bool = True
    unclear: str | None = None


def wrapped_by(part: Part) -> Wrapped:
    unwrap = _WRAPPERS.get(part.name)
    if unwrap is None or part.arguments == (Word("--version", True),):
        return Wrapped()
    return unwrap(part.arguments) or Wrapped(unclear=f"it isn't plain what {part.name} would run")


_Unwrap = Callable[[Words], Wrapped | None]


def _prefix(options: Options, *, skip: int = 0, passive: bool = True) -> _Unwrap:
    def unwrap(words: Words) -> Wrapped | None:
        parsed = options.parse(words)
        if parsed is None or any(word.may_split for word in parsed.operands[:skip]):
            return None
        return Wrapped([parsed.operands[skip:]], passive=passive)

    return unwrap


def _command(words: Words) -> Wrapped | None:
    return Wrapped() if words and words[0].text in ("-v", "-V") else _prefix(Options("p"))(words)


def _with_environment(options: Options, *, passive: bool) -> _Unwrap:
    def unwrap(words: Words) -> Wrapped | None:
        parsed = options.parse(words)
        if parsed is None:
            return None
        rest = parsed.operands
        count = next((at for at, word in enumerate(rest) if not _is_assignment(word)), len(rest))
        return Wrapped(
            [rest[count:]],
            assignments=rest[:count],
            folders=parsed.values("C chdir")[-1:],
            passive=passive and not parsed.has("i u ignore-environment unset"),
        )

    return unwrap


def _is_assignment(word: Word) -> bool:
    return not word.may_split and "=" in (word.text if word.literal else word.start)


def _xargs(words: Words) -> Wrapped | None:
    long = "null no-run-if-empty verbose max-args= max-procs= delimiter="
    parsed = Options("0rtxI:L:n:P:s:d:E:", long).parse(words)
    if parsed is None or not all(mark.literal for mark in parsed.values("I")):
        return None
    command = list(parsed.operands or [Word("echo", True)])
    for mark in parsed.values("I")[-1:]:
        command = _filled(command, mark.text)
    # A later -L or -n cancels -I.
    appends = not parsed.has("I") or parsed.has("L n max-args")
    return Wrapped([[*command, _SUPPLIED] if appends else command])


def _filled(words: Words, mark: str) -> list[Word]:
    return [Word(word.text, False) if mark in word.text or not word.literal else word for word in words]


def _find(words: Words) -> Wrapped:
    commands: list[Words] = []
    begin = None
    for at, word in enumerate(words):
        if begin is None and word.text in ("-exec", "-execdir", "-ok", "-okdir"):
            begin = at + 1
        elif begin is not None and (word.text == ";" or (word.text, words[at - 1].text) == ("+", "{}")):
            commands.append(_filled(words[begin:at], "{}"))
            begin = None
    if begin is not None:
        commands.append(_filled(words[begin:], "{}"))
    moves = any(word.text in ("-execdir", "-okdir") for word in words)
    hides = any(word.may_hide_option and (word.may_split or commands) for word in words)
    unclear = "an expansion could give find a command to run" if hides else None
    return Wrapped(commands, folders=[UNKNOWN_FOLDER] if moves else [], passive=False, unclear=unclear)


def _eval(words: Words) -> Wrapped | None:
    parsed = Options().parse(words)
    if parsed is None or not all(word.literal for word in words):
        return None
    return Wrapped(script=" ".join(word.text for word in parsed.operands))


def _shell(*, differs_at: str | None = None) -> _Unwrap:
    """`differs_at` is a regex for syntax that this shell may read differently from bash."""

    def unwrap(words: Words) -> Wrapped | None:
        parsed = Options("ceuxvnlo:", "norc noprofile login").parse(words)
        if parsed is None or not parsed.operands or any(v.text != "pipefail" for v in parsed.values("o")):
            return None
        first = parsed.operands[0]
        if not first.literal or first.text.startswith(("-", "+")):
            return None
        if not parsed.has("c"):
            return None if re.search(r"(^|/)(dev|proc|fd)/|stdin$", first.text) else Wrapped()
        differs = differs_at is not None and re.search(differs_at, first.text)
        unclear = "it has a script for a shell other than bash" if differs else None
        return Wrapped(script=first.text, passive=not parsed.has("l login"), unclear=unclear)

    return unwrap


_OPAQUE = "su watch flock chroot unshare nsenter strace ltrace script parallel busybox taskset chrt"
_WRAPPERS: dict[str, _Unwrap] = {
    "timeout": _prefix(Options("vk:s:", "foreground preserve-status kill-after= signal="), skip=1),
    "nice": _prefix(Options("n:0123456789", "adjustment=")),
    "ionice": _prefix(Options("tc:n:")),
    "stdbuf": _prefix(Options("i:o:e:")),
    "time": _prefix(Options("pv")),
    "nohup": _prefix(Options()),
    "exec": _prefix(Options()),
    "builtin": _prefix(Options()),
    "setsid": _prefix(Options("fw"), passive=False),
    "doas": _prefix(Options("nu:"), passive=False),
    "sudo": _with_environment(Options("EHnu:g:"), passive=False),
    "env": _with_environment(Options("0iu:C:", "ignore-environment unset= chdir="), passive=True),
    "command": _command,
    "xargs": _xargs,
    "find": _find,
    "eval": _eval,
    "bash": _shell(),
    **dict.fromkeys(("sh", "dash", "ash"), _shell(differs_at=r"&>|\$'|\[\[")),
    **dict.fromkeys(("zsh", "ksh", "mksh", "fish", "csh", "tcsh"), _shell(differs_at="")),
    **dict.fromkeys(_OPAQUE.split(), lambda words: None),
}
