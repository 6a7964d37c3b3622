"""The catalog, with what policy says of each tool for one caller."""

import anyio
from starlette.requests import Request
from starlette.responses import Response

from ....errors import RequestError
from ....gate import Explanation
from ....jsonio import Json
from ....scope import Scope
from ..routes import json_response
from .data import fold, operators_bridge, whole_number, words_of

_PER_PAGE = 50
_DESCRIPTION_CHARS = 2000


async def search(request: Request) -> Response:
    bridge, query = operators_bridge(request), request.query_params
    agent = query.get("agent") or next(iter(bridge.config.agents), None)
    offset, words = whole_number(request, "offset", 0), words_of(request)
    if agent is not None and agent not in bridge.config.agents:
        raise RequestError(404, "There is no agent of that name.")
    groups = frozenset([query["group"]]) if query.get("group") else None
    catalog = await bridge.gate.explain(Scope(agent, groups=groups))
    excluded = await bridge.gate.excluded()

    def look() -> Json:
        rows = [*map(_row, catalog), *(_excluded_row(*each) for each in excluded)]
        found = [
            row
            for row in rows
            if all(query.get(name, "") in ("", row[name]) for name in ("effect", "server"))
            and _has_words(row, words)
        ]
        if query.get("order") == "tokens":
            found.sort(key=lambda row: -row["tokens"])
        elif words:
            found.sort(key=lambda row: -sum(word in fold(row["full_name"]) for word in words))
        return {
            "total": len(rows),
            "found": len(found),
            "tokens": sum(row["tokens"] for row in found),
            "page_size": _PER_PAGE,
            "tools": found[offset : offset + _PER_PAGE],
        }

    return json_response(await anyio.to_thread.run_sync(look))


def _has_words(row: Json, words: list[str]) -> bool:
    text = fold(f"{row['name']} {row['full_name']} {row['description']}") if words else ""
    return all(word in text for word in words)


def _row(each: Explanation) -> Json:
    tool = each.tool
    return {
        "name": tool.name,
        "full_name": tool.full_name,
        "server": tool.server,
        "description": tool.description[:_DESCRIPTION_CHARS],
        "may_write": not tool.read_only,
        "effect": each.effect,
        "reason": each.reason,
        "tokens": tool.classic_tokens,
    }


def _excluded_row(server: str, name: str, reason: str) -> Json:
    names = dict.fromkeys(("name", "full_name"), f"{server}__{name}")
    return names | {"server": server, "description": "", "effect": "excluded", "reason": reason, "tokens": 0}
