"""What the page shows. Whatever grows with the catalog or the store is paged, and done in a thread."""

import time
from collections.abc import Sequence

import anyio
import msgspec
from starlette.requests import Request
from starlette.responses import Response

from ....config.models import Role
from ....errors import RequestError, StoreError
from ....gate import Explanation
from ....jsonio import Json, dumps
from ....report import ledger
from ....report.prices import prompt_tokens
from ....runtime import Bridge
from ....scope import Scope
from ....store.base import Entry
from ..routes import bridge_of, json_response, require_operator

_TURNS_PER_PAGE = 25
_TOOLS_PER_PAGE = 50
_DESCRIPTION_CHARS = 2000
_QUERY_WORDS = 10


def operators_bridge(request: Request, *also: Role) -> Bridge:
    require_operator(request, "view", *also)
    return bridge_of(request)


def whole_number(request: Request, name: str, default: int) -> int:
    text = request.query_params.get(name, str(default))
    if not (text.isdecimal() and len(text) < 10):
        raise RequestError(400, f"`{name}` must be a whole number of at most nine digits.")
    return int(text)


async def status(request: Request) -> Response:
    bridge = operators_bridge(request, "approve")
    waiting, problem = 0, None
    try:
        waiting = len(await bridge.gate.approvals.pending())
    except StoreError as error:
        problem = bridge.gate.scrub(str(error))
    return json_response(
        {
            "engine": bridge.config.engine,
            "agents": list(bridge.config.agents),
            "servers": bridge.gate.server_status(),
            "open_turns": bridge.open_turns,
            "waiting": waiting,
            "problem": problem,
        }
    )


async def approvals(request: Request) -> Response:
    waiting = await operators_bridge(request, "approve").gate.approvals.pending()
    return json_response(
        [
            {
                "id": call.id,
                "tool": call.tool,
                "agent": call.agent,
                "user": call.user,
                "arguments": _as_text(call.arguments, indent=2),
                # The browser's clock may differ from ours.
                "seconds_left": call.expires - time.time(),
            }
            for call in waiting
        ]
    )


async def tools(request: Request) -> Response:
    bridge, query = operators_bridge(request), request.query_params
    agent = query.get("agent") or next(iter(bridge.config.agents), None)
    offset = whole_number(request, "offset", 0)
    if agent is not None and agent not in bridge.config.agents:
        raise RequestError(404, "There is no agent of that name.")
    catalog = await bridge.gate.explain(Scope(agent))
    words = query.get("q", "").casefold().split()[:_QUERY_WORDS]

    def look() -> Json:
        found = _matching(catalog, words, query.get("effect"), query.get("server"))
        if query.get("order") == "tokens":
            found.sort(key=lambda each: -each.tool.classic_tokens)
        return {
            "total": len(catalog),
            "found": len(found),
            "tokens": sum(each.tool.classic_tokens for each in found),
            "page_size": _TOOLS_PER_PAGE,
            "tools": [_tool_row(each) for each in found[offset : offset + _TOOLS_PER_PAGE]],
        }

    return json_response(await anyio.to_thread.run_sync(look))


async def turns(request: Request) -> Response:
    store, before = operators_bridge(request).store, request.query_params.get("before")
    page = await store.scan(ledger.KIND, before=before and ledger.KIND + before, limit=_TURNS_PER_PAGE + 1)
    rows = await anyio.to_thread.run_sync(lambda: [_turn_row(entry) for entry in page[:_TURNS_PER_PAGE]])
    return json_response({"turns": rows, "more": len(page) > _TURNS_PER_PAGE})


async def turn(request: Request) -> Response:
    key = ledger.KIND + request.path_params["id"]
    found = await operators_bridge(request).store.scan(key, limit=1)
    if not found or found[0].key != key:
        raise RequestError(404, "There is no turn with that id. It may have expired.")
    return json_response(await anyio.to_thread.run_sync(_whole_turn, found[0]))


def _as_text(arguments: Json, indent: int = 0) -> str:
    """JavaScript would round large numbers, and a person must see the value that is sent."""
    return msgspec.json.format(dumps(arguments), indent=indent).decode()


def _matching(
    catalog: Sequence[Explanation], words: Sequence[str], effect: str | None, server: str | None
) -> list[Explanation]:
    """Those with every word, and first those with the most in their name."""
    found = [
        each
        for each in catalog
        if (not effect or each.effect == effect)
        and (not server or each.tool.server == server)
        and all(
            word in f"{each.tool.name} {each.tool.tool} {each.tool.description}".casefold() for word in words
        )
    ]
    return sorted(found, key=lambda each: -sum(word in each.tool.name.casefold() for word in words))


def _tool_row(each: Explanation) -> Json:
    tool = each.tool
    return {
        "name": tool.name,
        "description": tool.description[:_DESCRIPTION_CHARS],
        "read_only": tool.read_only,
        "effect": each.effect,
        "reason": each.reason,
        "tokens": tool.classic_tokens,
    }


def _turn_row(entry: Entry) -> Json:
    log = ledger.decode(entry.value)
    called = [call.tool for call in log.calls if call.server != "bridge"]
    counted = [call for call in log.calls if call.server != "bridge" or call.outcome == "unknown_tool"]
    return {
        **{name: getattr(log, name) for name in ("id", "started", "seconds", "agent", "engine", "outcome")},
        "calls": len(counted),
        "failed_calls": sum(call.failed for call in counted),
        "tools": list(dict.fromkeys(called))[:3],
        "input_tokens": sum(map(prompt_tokens, log.passes)),
    }


def _whole_turn(entry: Entry) -> Json:
    log: Json = msgspec.to_builtins(ledger.decode(entry.value))
    for call in log["calls"]:
        call["arguments"] = _as_text(call["arguments"])
    return log
