"""The body of one upstream request."""

from itertools import groupby

from ..jsonio import Json
from .blocks import THINKING, blocks_of
from .client_search import with_our_tools
from .markers import add_markers
from .state import Turn


def upstream_body(turn: Turn, tool_choice: Json) -> Json:
    request, messages = turn.request, turn.conversation.messages()
    if turn.offer.setup.search == "client":
        messages = with_our_tools(messages, turn.offer.setup)
    body = {
        **request.body,
        "messages": messages,
        "tools": turn.offer.tools(turn.conversation),
        "stream": True,
    }
    # Zero only warms the cache, and cannot be streamed.
    if body.get("max_tokens") == 0:
        body["max_tokens"] = 1
    # It would resume one upstream response, and the client's reply is made of several.
    body.pop("resumption", None)
    for field, value in (("container", _container(turn)), ("tool_choice", tool_choice)):
        body.pop(field, None)
        if value:
            body[field] = value
    if request.thinks_manually and not _may_think(messages):
        _turn_thinking_off(body)
    add_markers(body)
    return body


def _container(turn: Turn) -> str | Json | None:
    ours = turn.tenancy.id if turn.offer.setup.engine == "container" else None
    container, given = ours or turn.given_container_id, turn.given_container
    # The object form has been refused when a script resumes.
    if isinstance(given, dict) and not (turn.conversation.transcript.running and container):
        return {**given, "id": container} if container else given
    return container


def _may_think(messages: list[Json]) -> bool:
    """Manual thinking cannot start in the middle of an assistant turn whose thinking was left out."""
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
