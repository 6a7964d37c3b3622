"""Sharing Claude Code's own tool search, where the bridge's tools would cost more than a list of names.

Claude Code names its deferred tools in a message, and loads them with `ToolSearch`. The bridge adds its
names to that list, and references to that tool's results. Both follow from the setup and the messages
alone, so every later request gets the same bytes.
"""

import re
from collections.abc import Iterator, Sequence

from ..catalog import Catalog
from ..catalog.vocabulary import ACTIONS
from ..catalog.words import terms
from ..jsonio import Json, estimate_tokens
from ..own_tools import PYTHON, READ
from .blocks import blocks_of, tool_reference
from .client_tools import ClientTools
from .record import Setup
from .request import ClientRequest
from .transcript import references

_TOOL_SEARCH = "ToolSearch"
_LIST = re.compile(r"^The following deferred tools are now available via ToolSearch\b.*(?:\n[\w-]+$)*", re.M)
_MAX_MATCHES = 5


def is_used_by(request: ClientRequest, tools: ClientTools) -> bool:
    return request.from_claude_code and _TOOL_SEARCH in tools.names


def has_list(messages: Sequence[Json]) -> bool:
    return _find_list(messages) is not None


def tokens_listed(catalog: Catalog) -> int:
    """What Claude Code would spend on naming these tools, if they were its own."""
    return estimate_tokens("\nmcp__".join(catalog.tools))


def with_our_tools(messages: Sequence[Json], setup: Setup) -> list[Json]:
    changed = list(messages)

    def change(at: int, index: int, **fields: object) -> None:
        content = list(blocks_of(changed[at]))
        content[index] = content[index] | fields
        changed[at] = changed[at] | {"content": content}

    if place := _find_list(messages):
        at, index, found = place
        change(at, index, text=found.string[: found.end()] + setup.listing + found.string[found.end() :])
    for at, index, names in _searches(messages, setup):
        # A result with references may hold nothing else, so the client's "no match" goes.
        theirs = references(blocks_of(messages[at])[index])
        change(at, index, content=[tool_reference(name) for name in dict.fromkeys([*theirs, *names])])
    return changed


def _find_list(messages: Sequence[Json]) -> tuple[int, int, re.Match[str]] | None:
    for at, message in enumerate(messages):
        for index, block in enumerate(blocks_of(message)):
            if message["role"] != "assistant" and (found := _LIST.search(block.get("text") or "")):
                return at, index, found
    return None


def _searches(messages: Sequence[Json], setup: Setup) -> Iterator[tuple[int, int, list[str]]]:
    """The place of each search result that loads tools of ours, and their names."""
    ours = [tool["name"] for tool in setup.deferred]
    for_scripts = unloaded = [setup.names[PYTHON], setup.names[READ]]
    queries = {}
    for at, message in enumerate(messages):
        for index, block in enumerate(blocks_of(message)):
            if block["type"] == "tool_use" and block.get("name") == _TOOL_SEARCH:
                queries[block.get("id")] = block.get("input")
            elif (asked := queries.get(block.get("tool_use_id", ""))) and not block.get("is_error"):
                query = asked.get("query") if isinstance(asked, dict) else None
                if names := _matches(query, ours, for_scripts) if isinstance(query, str) else []:
                    # One tool is most often one call, which a script would not make cheaper.
                    if len(names) > 1 or names[0] in for_scripts:
                        names, unloaded = [*names, *unloaded], []
                    yield at, index, names


def _matches(query: str, names: Sequence[str], only_by_name: Sequence[str]) -> list[str]:
    named = set(re.findall(r"[\w-]+", query))
    exact = [name for name in names if name in named]
    if exact or query.startswith("select:"):
        return exact
    topics = set(terms(query)) - ACTIONS
    shared = {name: len(topics.intersection(terms(name))) for name in names if name not in only_by_name}
    best = max(shared.values(), default=0)
    return [name for name, count in shared.items() if count == best > 0][:_MAX_MATCHES]
