"""Finding turns in the store, and showing one. The logs are read as they are, so no index can be stale."""

import re
import time
from dataclasses import dataclass

import anyio
import msgspec
from starlette.requests import Request
from starlette.responses import Response

from ....errors import RequestError
from ....jsonio import Json
from ....report import turn_log
from ....report.prices import prompt_tokens
from ....store.base import Entry, find_entry, pages
from ..routes import json_response
from .data import as_text, fold, operators_bridge, whole_number, words_of

_PER_PAGE = 25
_PER_SCAN = 250
# After this long a search answers with what it has found, and the page asks it to go on.
SEARCH_SECONDS = 1.0
_WHOLE_ID = re.compile("[0-9a-f]{29}")
_LAST_SECOND = 16**13 // 10**6
_PROBLEMS = ("error", "cancelled", "script_failed", "call_failed")


class _Call(msgspec.Struct, gc=False):
    tool: str
    server: str
    outcome: str


class _Script(msgspec.Struct, gc=False):
    failed: bool = False


class _Turn(msgspec.Struct, gc=False):
    """The parts of a `TurnLog` that the list needs. The decoder skips the rest, which is most of it."""

    id: str
    conversation: str
    agent: str | None
    user: str | None
    model: str
    started: float
    engine: str = ""
    seconds: float = 0
    outcome: str = ""
    passes: list[turn_log.Pass] = []
    scripts: list[_Script] = []
    calls: list[_Call] = []

    @property
    def tool_calls(self) -> list[_Call]:
        return [call for call in self.calls if call.server != "bridge" or call.outcome == "unknown_tool"]

    @property
    def problems(self) -> list[str]:
        """Worst first."""
        found = [self.outcome] if self.outcome in _PROBLEMS else []
        if any(script.failed for script in self.scripts):
            found.append("script_failed")
        if any(call.outcome not in turn_log.SUCCEEDED for call in self.tool_calls):
            found.append("call_failed")
        return found


_decode = msgspec.json.Decoder(_Turn).decode


@dataclass(frozen=True)
class _Filter:
    words: list[str]
    agent: str
    user: str
    outcome: str

    def admits(self, turn: _Turn) -> bool:
        if self.agent not in ("", turn.agent) or self.user not in ("", turn.user):
            return False
        if self.outcome and self.outcome not in _outcomes(turn):
            return False
        if not self.words:
            return True
        names = {turn.id, turn.conversation, turn.agent or "", turn.user or "", turn.model}
        text = fold(" ".join(names.union(call.tool for call in turn.calls)))
        return all(word in text for word in self.words)


async def search(request: Request) -> Response:
    """A page of turns, newest first. `next` is the id to go on from, and None at the end."""
    store, query = operators_bridge(request).store, request.query_params
    wanted = _Filter(words_of(request), *(query.get(name, "") for name in ("agent", "user", "outcome")))
    limit = max(min(whole_number(request, "limit", _PER_PAGE), _PER_PAGE), 1)
    since, until = _key_at(whole_number(request, "since", 0)), whole_number(request, "until", _LAST_SECOND)
    before = min(_key_at(until), turn_log.KIND + (query.get("before") or "~"))
    prefix = turn_log.KIND + next(filter(_WHOLE_ID.fullmatch, wanted.words), "")
    rows: list[Json] = []
    deadline = time.monotonic() + SEARCH_SECONDS
    async for page in pages(store, prefix, _PER_SCAN, before=before, first_size=limit + 1):
        recent = [entry for entry in page if entry.key >= since]
        rows += await anyio.to_thread.run_sync(_rows, recent, wanted, limit + 1 - len(rows))
        if len(rows) > limit or len(recent) < len(page):
            break
        if time.monotonic() > deadline:
            reached = page[-1].key.removeprefix(turn_log.KIND)
            return json_response({"turns": rows, "next": reached, "partial": True})
    last = rows[limit - 1]["id"] if len(rows) > limit else None
    return json_response({"turns": rows[:limit], "next": last, "partial": False})


async def one_turn(request: Request) -> Response:
    found = await find_entry(operators_bridge(request).store, turn_log.KIND + request.path_params["id"])
    if found is None:
        raise RequestError(404, "There is no turn with that id. It may still be running, or have expired.")
    return json_response(await anyio.to_thread.run_sync(_whole_turn, found))


def _key_at(seconds: int) -> str:
    return turn_log.KIND + turn_log.id_prefix(min(seconds, _LAST_SECOND) * 10**6)


def _outcomes(turn: _Turn) -> list[str]:
    problems = turn.problems
    untouched = ["untouched"] if turn.engine == turn_log.UNTOUCHED else []
    return [turn.outcome, *problems, "problem" if problems else "ok", *untouched]


def _rows(entries: list[Entry], wanted: _Filter, most: int) -> list[Json]:
    turns = (_decode(entry.value) for entry in entries)
    return [_row(turn) for turn in [turn for turn in turns if wanted.admits(turn)][:most]]


def _row(turn: _Turn) -> Json:
    calls = turn.tool_calls
    return {
        **{name: getattr(turn, name) for name in ("id", "started", "seconds", "agent", "user", "engine")},
        "outcome": next(iter(turn.problems), turn.outcome),
        "calls": len(calls),
        "failed_calls": sum(call.outcome not in turn_log.SUCCEEDED for call in calls),
        "tools": list(dict.fromkeys(call.tool for call in calls))[:3],
        "input_tokens": sum(map(prompt_tokens, turn.passes)),
    }


def _whole_turn(entry: Entry) -> Json:
    log: Json = msgspec.to_builtins(turn_log.decode(entry.value))
    for call in log["calls"]:
        call["arguments"] = as_text(call["arguments"])
    return log | {"problems": _decode(entry.value).problems}
