"""The message of a commit that holds a run's work."""

import textwrap

from blitz.text import one_line, sendable

_SUBJECT_WIDTH = 72
_MOST_BODY = 2000


def commit_message(prompt: str, result: str) -> str:
    """What was asked as the subject, and the agent's account of it as the body."""
    asked = prompt.strip().partition("\n")[0].partition(". ")[0].rstrip(".:")
    subject = one_line(asked[:1].upper() + asked[1:], _SUBJECT_WIDTH)
    account = result.strip()
    if len(account) > _MOST_BODY:
        account = account[:_MOST_BODY].rsplit(maxsplit=1)[0] + " …"
    body = "\n".join(
        textwrap.fill(line, _SUBJECT_WIDTH, break_long_words=False, break_on_hyphens=False)
        for line in account.splitlines()
    )
    return sendable(f"{subject}\n\n{body}".strip())
