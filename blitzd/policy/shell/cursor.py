"""A position in a text that is being scanned."""

import re
from dataclasses import dataclass

from blitzd.policy.shell.findings import Findings


@dataclass
class Cursor:
    text: str
    found: Findings
    at: int = 0

    def more(self) -> bool:
        return self.at < len(self.text) and self.found.afford()

    def sees(self, pattern: str) -> re.Match[str] | None:
        return re.compile(pattern, re.ASCII | re.DOTALL).match(self.text, self.at)

    def take(self, pattern: str) -> re.Match[str] | None:
        match = self.sees(pattern)
        if match:
            self.at = match.end()
        return match

    def take_one(self) -> str:
        self.at += 1
        return self.text[self.at - 1]
