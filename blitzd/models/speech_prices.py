"""The speech models in litellm's table, which is read for them only when one is used."""

import json
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

_TABLE = "litellm/model_prices_and_context_window_backup.json"


@cache
def speech_prices() -> dict[str, float | None]:
    """Dollars for a million characters, by `provider/model`. None where the price goes by the audio's
    length, which nothing bounds beforehand. It blocks."""
    table = Path(str(distribution("litellm").locate_file(_TABLE)))
    entries = json.loads(table.read_bytes(), object_hook=_pruned)
    listed = ((name, *entry) for name, entry in entries.items() if isinstance(entry, tuple))
    return {f"{provider}/{name.removeprefix(f'{provider}/')}": usd for name, provider, usd in listed}


def _pruned(entry: dict[str, Any]) -> object:
    if "litellm_provider" not in entry:
        return entry
    if entry.get("mode") != "audio_speech":
        return None
    each = entry.get("input_cost_per_character")
    return entry["litellm_provider"], None if each is None else round(each * 1e6, 9)
