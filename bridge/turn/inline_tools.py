"""Defining the bridge's tools in a message, which keeps the cache and the thinking of a conversation.

A change to a request's `tools` would lose both. Only newer models on Anthropic's own API take such a message.
"""

import re
from collections.abc import Mapping

from ..core.events import ToolPlan
from ..formats.request import ClientRequest
from ..jsonio import Json
from .turn import Exchange

BETA = "inline-tools-2026-09-15"
# The Models API does not say which models take it.
_MODELS = re.compile(r"claude-(?:opus-4-8|(?:opus|fable|mythos)-5|[a-z]+-5-[1-9](?!\d)|[a-z]+-[6-9])")


def is_allowed(request: ClientRequest) -> bool:
    body = request.body
    # A summary would pass our definitions on to the client, and a fallback model may not take them.
    may_compact = body.get("compaction") or "compact" in str(body.get("context_management"))
    return bool(request.has_server_tools and _MODELS.match(request.model)) and not (
        may_compact or body.get("fallbacks")
    )


async def is_available(exchange: Exchange) -> bool:
    bridge, request, upstream = exchange.bridge, exchange.request, exchange.upstream
    if upstream.platform or bridge.config.engine == "container" or not is_allowed(request):
        return False
    support = bridge.model_support.of(upstream, exchange.caller.credential_id, request.model)
    await bridge.model_support.ask(support, upstream, request.http, request.model)
    # A gateway that does not describe the model as Anthropic does may drop the message without an error.
    return support.has_container and support.inline_tools


def with_definitions(messages: list[Json], plan: ToolPlan) -> list[Json]:
    """The message must come just before a reply of the model's, or last."""
    if not plan.inline_at:
        return messages
    replies = (n for n in range(plan.inline_at, len(messages)) if messages[n]["role"] == "assistant")
    at = next(replies, len(messages))
    return [*messages[:at], defining(plan.tools), *messages[at:]]


def defining(tools: list[Json]) -> Json:
    added = [{"type": "tool_definition", "definition": tool} for tool in tools]
    return {"role": "system", "content": [{"type": "tool_addition", "tool": tool} for tool in added]}


def with_beta(headers: Mapping[str, str], plan: ToolPlan) -> Mapping[str, str]:
    if not plan.inline_at or BETA in (betas := headers.get("anthropic-beta", "")):
        return headers
    return {**headers, "anthropic-beta": f"{betas},{BETA}".lstrip(",")}
