"""How a key is known without being stored or shown."""

import hashlib


def fingerprint(secret: str) -> str:
    return hashlib.sha256(secret.strip().encode(errors="replace")).hexdigest()[:12]
