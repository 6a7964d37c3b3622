"""Sharing Claude Code's own tool search, where the bridge's tools would cost more than a list of names.

Claude Code names its deferred tools in a message, and loads them with `ToolSearch`. The bridge adds its
names to that list, and references to that tool's results. Both follow from the setup and the messages
alone, so every later request gets the same bytes.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from ..catalog import Catalog
from ..catalog.vocabulary import ACTIONS
from ..catalog.words import terms
from ..jsonio import Json, estimate_tokens
from ..own_tools import PYTHON, READ
from .blocks import blocks_of, tool_reference
from .client_tools import TOOL_SEARCH, ClientTools, our_spelling
from .record import Setup
from .request import ClientRequest
from .transcript import references

_LIST = re.compile(r"^The following deferred tools are now available via ToolSearch\b.*(?:\n[\w-]+$)*", re.M)
_NO_MATCH = re.compile(r"\ANo matching deferred tools found\.?")


class _Search(msgspec.Struct):
    query: str
    max_results: float = 5


def is_used_by(request: ClientRequest, tools: ClientTools) -> bool:
    return request.from_claude_code and TOOL_SEARCH in tools.names


def is_outdated(setup: Setup, catalog: Catalog) -> bool:
    """Whether it lists other tools than there are. No search could find a new one, or hide a denied one."""
    listed = {tool["name"] for tool in setup.deferred} - {*setup.names.values()}
    return setup.search == "client" and listed != catalog.tools.keys()


def has_list(messages: Sequence[Json]) -> bool:
    return _find_list(messages) is not None


def tokens_listed(catalog: Catalog) -> int:
    """What Claude Code would spend on naming these tools, if they were its own."""
    return estimate_tokens("\nmcp__".join(catalog.tools))


def with_our_tools(messages: Sequence[Json], setup: Setup) -> list[Json]:
    changed = list(messages)

    def change(at: int, index: int, beside: Sequence[Json] = (), **fields: object) -> None:
        content = [*blocks_of(changed[at]), *beside]
        content[index] = content[index] | fields
        changed[at] = changed[at] | {"content": content}

    if place := _find_list(messages):
        at, index, found = place
        change(at, index, text=found.string[: found.end()] + setup.listing + found.string[found.end() :])
    for_scripts = unloaded = [setup.names[PYTHON], setup.names[READ]]
    tools = [tool["name"] for tool in setup.deferred if tool["name"] not in for_scripts]
    for at, index, search in _searches(messages):
        result = blocks_of(messages[at])[index]
        theirs = references(result)
        named = _named(search.query, [*tools, *for_scripts])
        is_select = named or search.query.startswith("select:")
        names = [*theirs, *named] if is_select else _best(search, [*theirs, *tools])
        if ours := [name for name in names if name not in theirs]:
            # One tool is most often one call, which a script would not make cheaper.
            if len(ours) > 1 or ours[0] in for_scripts:
                names, unloaded = [*names, *unloaded], []
            loading = [tool_reference(name) for name in dict.fromkeys(names)]
            change(at, index, _notes_in(result), content=loading)
    return changed


def _notes_in(result: Json) -> list[Json]:
    """References may share a result with nothing, but Claude Code puts even its user's words there."""
    parts = [
        part | {"text": _NO_MATCH.sub("", part.get("text") or "").strip()} if part["type"] == "text" else part
        for part in blocks_of(result)
    ]
    return [part for part in parts if part["type"] != "tool_reference" and part.get("text") != ""]


def _find_list(messages: Sequence[Json]) -> tuple[int, int, re.Match[str]] | None:
    for at, message in enumerate(messages):
        for index, block in enumerate(blocks_of(message)):
            if message["role"] != "assistant" and (found := _LIST.search(block.get("text") or "")):
                return at, index, found
    return None


def _searches(messages: Sequence[Json]) -> Iterator[tuple[int, int, _Search]]:
    """Each search that the client has answered, with the place of its result."""
    asked: dict[str | None, _Search] = {}
    for at, message in enumerate(messages):
        for index, block in enumerate(blocks_of(message)):
            if block["type"] == "tool_use" and block.get("name") == TOOL_SEARCH:
                with suppress(msgspec.ValidationError):
                    asked[block.get("id")] = msgspec.convert(block.get("input"), _Search)
            elif (search := asked.get(block.get("tool_use_id", ""))) and not block.get("is_error"):
                yield at, index, search


def _named(query: str, names: Sequence[str]) -> list[str]:
    """Claude Code's spelling counts too, and in a selection so does a name without its server."""
    said = set(map(our_spelling, re.findall(r"[\w-]+", query)))
    bare = said if query.startswith("select:") else set()
    return [name for name in names if name in said or name.partition("__")[2] in bare]


def _best(search: _Search, names: Sequence[str]) -> list[str]:
    """The names that share most with the keywords. Claude Code fills its result up with loose matches."""
    asked = set(terms(search.query))
    scores = {}
    for name in names:
        own = set(terms(name))
        # A verb alone says little, unless it is all of the name.
        if (asked & own) - ACTIONS or (own and own <= asked):
            scores[name] = len(asked & own)
    best = max(scores.values(), default=0)
    return [name for name, score in scores.items() if score == best][: max(1, int(search.max_results))]
