"""The sed commands that only print."""

import re

from blitzd.policy.shell.options import Options, Words


def _regex(delimiter: str) -> str:
    # Versions of sed disagree on whether a delimiter in brackets ends the expression.
    brackets = rf"\[\^?+(?:\[:\w+:\]|[^{delimiter}\[\]\n])++\]"
    return rf"(?:[^{delimiter}\\\[\n]|\\[^c\n]|{brackets})*+"


_ADDRESS = rf"(?:[+~]?\d++(?:~\d++)?|\$|/{_regex('/')}/I?)"
_SUBSTITUTE = "|".join(rf"s[{d}]{_regex(d)}[{d}](?:[^{d}\\\n]|\\.)*+[{d}][gpiI\d]*+" for d in "/|#,@")
_ACTION = rf"(?:[pPdDqnNlhHgGx=]|{_SUBSTITUTE})(?= *+(?:[;}}\n]|\Z))"
_COMMAND = rf"(?:{_ADDRESS}(?:, *{_ADDRESS})?)? *+!? *+(?:\{{|{_ACTION})"
_SCRIPT = re.compile(rf"(?:[ ;}}\n]|{_COMMAND})*+", re.ASCII)
_OPTIONS = Options("nErsuze:", "quiet silent regexp-extended expression=")


def only_prints(words: Words) -> bool:
    parsed = _OPTIONS.parse(words)
    if parsed is None or any(word.may_start_with("-") for word in parsed.operands):
        return False
    scripts = parsed.values("e expression") or parsed.operands[:1]
    return all(script.literal and _SCRIPT.fullmatch(script.text) for script in scripts)
