"""Short hashes that identify an API key without storing or showing it."""

import hashlib


def fingerprint(secret: str) -> str:
    return hashlib.sha256(secret.strip().encode(errors="replace")).hexdigest()[:12]
