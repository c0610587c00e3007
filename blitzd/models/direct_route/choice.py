"""Which models the direct route reaches, and where."""

from blitzd.models.direct_route.anthropic_messages import messages_wire
from blitzd.models.direct_route.openai_chat import chat_wire
from blitzd.models.direct_route.wire import Wire
from blitzd.models.target import Target

_ADDRESSES = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "groq": "https://api.groq.com/openai/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "xai": "https://api.x.ai/v1",
    # These have no address until they are given one.
    "hosted_vllm": "",
    "lm_studio": "",
}


def direct_wire(target: Target) -> Wire | None:
    """None leaves the model to litellm."""
    endpoint = target.endpoint
    if endpoint.settings.route == "litellm" or endpoint.dialect not in _ADDRESSES:
        return None
    base_url = endpoint.base_url or _ADDRESSES[endpoint.dialect]
    if endpoint.dialect == "anthropic":
        return messages_wire(target, base_url)
    if endpoint.custom or not (target.may_need_responses or _needs_translating(target)):
        return chat_wire(target, base_url)
    return None


def _needs_translating(target: Target) -> bool:
    """OpenAI's followers differ in how thinking is set, model by model, and in how a cache is marked."""
    thinking_is_set = target.settings.effort is not None or target.settings.thinking_budget is not None
    return target.endpoint.dialect != "openai" and (thinking_is_set or target.speaks_anthropic)
