"""The body of one upstream request."""

from itertools import groupby

from ...core.blocks import THINKING, blocks_of
from ...jsonio import Json
from ..base import RoundRequest
from ..request import ClientRequest
from .cache_control import add_markers

# The fields of a round that `count_tokens` does not take.
_NOT_COUNTED = ("stream", "container")


def wants_whole_response(request: ClientRequest) -> bool:
    """Whether to ask the API without streaming.

    `fallbacks` works differently in a stream: declined text is kept, and an open call is not retried.
    """
    return not request.streams and bool(request.body.get("fallbacks"))


def upstream_body(request: ClientRequest, round: RoundRequest) -> Json:
    body = {
        **request.body,
        "messages": round.messages,
        "tools": round.tools,
        "stream": not wants_whole_response(request),
    }
    # A request with `max_tokens: 0` only warms the cache, and cannot be streamed.
    if body.get("max_tokens") == 0:
        body["max_tokens"] = 1
    # It would resume one upstream response, and the client's reply is made of several.
    body.pop("resumption", None)
    if not round.is_first:
        body.pop("fallback_credit_token", None)
        # The client's earlier message is compared with the first round, whose id the reply has.
        body.pop("diagnostics", None)
    for field, value in (("container", round.container), ("tool_choice", round.tool_choice)):
        body.pop(field, None)
        if value:
            body[field] = value
    if request.thinks_manually and not _may_think(round.messages):
        _turn_thinking_off(body)
    add_markers(body, round.memo, round.caching)
    return body


def count_body(request: ClientRequest, round: RoundRequest) -> Json:
    return {key: value for key, value in upstream_body(request, round).items() if key not in _NOT_COUNTED}


def _may_think(messages: list[Json]) -> bool:
    """Whether manual thinking may stay on.

    It cannot start in an assistant turn whose thinking was left out.
    """
    opening = None
    # The API joins messages of one role, so text that follows results does not end the turn.
    for role, group in groupby(reversed(messages), lambda message: message["role"]):
        contents = [blocks_of(message) for message in group]
        if role == "assistant":
            opening = contents[-1]
        elif role == "user" and not any(b["type"] == "tool_result" for content in contents for b in content):
            break
    return not opening or opening[0]["type"] in THINKING


def _turn_thinking_off(body: Json) -> None:
    body["thinking"] = {"type": "disabled"}
    if edits := (body.get("context_management") or {}).get("edits"):
        kept = [edit for edit in edits if not str(edit.get("type")).startswith("clear_thinking")]
        body["context_management"] = {**body["context_management"], "edits": kept}
