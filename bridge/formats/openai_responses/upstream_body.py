"""The body of one upstream request. Where the API holds the history, it gets only what is new."""

from collections.abc import Container

from ... import prompts
from ...core.blocks import blocks_of, tool_result, user
from ...jsonio import Json
from ...result import Result
from ..base import RoundRequest
from ..openai.blocks import RAW
from .items import calls_in, output_of, written, written_history
from .request import LINK, ResponsesRequest

# On each block of a response that the API stores: that response's id, and the request's `origin`.
STORED_AS = "openai_response"


def upstream_body(request: ResponsesRequest, round: RoundRequest) -> Json:
    body = request.upstream_fields(round, lambda function: {"type": "function", **function})
    theirs = {id(tool) for tool in request.raw.get("tools") or ()}
    request.our_tools = [tool["name"] for tool in body.get("tools") or () if id(tool) not in theirs]
    lead = request.lead
    if request.has_tools_as_items and request.our_tools:
        lead = [
            lead[0],
            {"type": "additional_tools", "role": "developer", "tools": body.pop("tools")},
            *lead[1:],
        ]
    if not (request.is_chained or request.is_compaction or isinstance(body.get("input"), str)):
        history = written_history(round.messages, round.memo, is_stored=request.is_stored)
        return {**body, "input": [*lead, *history]}
    calls = calls_in(round.messages)
    if request.is_compaction:
        request.hidden_calls = calls.keys() - calls_in(request.messages).keys()
    latest, held, messages = _since_stored(request, round.messages)
    if request.conversation:
        messages = _new_to_conversation(messages)
    items = written(messages, calls, is_stored=request.is_stored)
    if request.conversation:
        unknown = Result.error(prompts.MAY_HAVE_RUN)
        held = [*(output_of(tool_result(call, unknown), {}) for call in request.abandoned), *held]
        held, items = ([i for i in part if not _is_answer_to(i, request.answered)] for part in (held, items))
        request.answering = {
            item["call_id"] for item in (*held, *(i for i in items if _is_answer_to(i, calls)))
        }
    if latest:
        items = [*held, *with_upstream_ids(items, calls, sent=calls_in(messages))]
        if not request.conversation:
            body["previous_response_id"] = latest
    else:
        items = [*held, *lead, *items]
    if request.is_compaction:
        items.sort(key=lambda item: item.get("type") == "compaction_trigger")
    if isinstance(body.get("input"), str) and items == [{"role": "user", "content": body["input"]}]:
        return body
    return {**body, "input": items}


def with_upstream_ids(items: list[Json], calls: dict[str, Json], sent: dict[str, Json]) -> list[Json]:
    """The API knows a stored call by its own id, although the bridge may have given it another."""
    ids = {id: call.get(RAW, {}).get("call_id") or id for id, call in calls.items() if id not in sent}
    return [
        {**item, "call_id": ids[item["call_id"]]} if item.get("call_id") in ids else item for item in items
    ]


def _new_to_conversation(messages: list[Json]) -> list[Json]:
    """Leave out the calls of a failed attempt, which the conversation already has.

    Their results go first, as nothing may come between a call and its result.
    """
    blocks = [block for message in messages for block in blocks_of(message)]
    stored = {block.get("id") for block in blocks if STORED_AS in block} - {None}
    rest = [
        {
            **message,
            "content": [
                b for b in blocks_of(message) if STORED_AS not in b and b.get("tool_use_id") not in stored
            ],
        }
        for message in messages
    ]
    return [user([block for block in blocks if block.get("tool_use_id") in stored]), *rest]


def _is_answer_to(item: Json, calls: Container[str | None]) -> bool:
    return item.get("call_id") in calls and "output" in item


def _since_stored(
    request: ResponsesRequest, messages: list[Json]
) -> tuple[str | None, list[Json], list[Json]]:
    """The latest response that the API holds, the results that are held for it, and the messages since."""
    links = {link.id: link for link in request.chain}
    # Work salvaged from another request's attempt is stored without this request's own input.
    origins = {request.origin, *(link.origin for link in request.chain)}
    for at in reversed(range(len(messages) if request.is_chained else 0)):
        content = blocks_of(messages[at])
        for n in reversed(range(len(content))):
            link = links.get(content[n].get(LINK, ""))
            response, origin = content[n].get(STORED_AS) or (None, None)
            if link or origin in origins or content[n].get("id") in request.held_calls:
                rest = [{**messages[at], "content": content[n + 1 :]}, *messages[at + 1 :]]
                return (link.rounds[-1], link.held, rest) if link else (response, [], rest)
    return None, [], messages
