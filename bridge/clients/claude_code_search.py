"""Sharing Claude Code's own tool search, where the bridge's tools would cost more than a list of names.

Claude Code names its deferred tools in a message, and loads them with `ToolSearch`. The bridge adds its
names to that list, and references to that tool's results. Both follow from the plan and the messages
alone, so every later request gets the same bytes.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from ..catalog import Catalog
from ..catalog.search.tokenize import terms
from ..catalog.search.word_lists import ACTIONS
from ..core.blocks import blocks_of, references, tool_reference
from ..core.events import ToolPlan
from ..jsonio import Json, estimate_tokens
from ..tools.builtin import PYTHON, READ, read_result, run_python
from ..tools.session import ToolSession
from .adoption import our_spelling
from .claude_code import TOOL_SEARCH

_LIST = re.compile(r"^The following deferred tools are now available via ToolSearch\b.*(?:\n[\w-]+$)*", re.M)
_NO_MATCH = re.compile(r"\ANo matching deferred tools found\.?")


class _Search(msgspec.Struct):
    query: str
    max_results: float = 5


async def through_client_search(usual: ToolPlan, session: ToolSession) -> ToolPlan:
    """Only names until Claude Code's search loads a tool, unless the usual plan costs less than those."""
    catalog, names = session.catalog, usual.names
    tools = list(catalog.tools.values())
    instructions = session.server_instructions(tools).values()
    listing = "".join([*(f"\n{tool.name}" for tool in tools), *(f"\n\n{text}" for text in instructions)])
    if estimate_tokens(listing) >= estimate_tokens(usual.tools):
        return usual
    families = ", ".join(dict.fromkeys(f"{tool.name.partition('__')[0]}__*" for tool in tools))
    deferred = [
        *await session.definitions(tools, known=catalog.tools),
        run_python(
            [f"It can call only these tools: {families}"], names[PYTHON], session.bridge.config.limits
        ),
        read_result(names[READ]),
    ]
    return ToolPlan(
        usual.engine, "client", names, [], reason=usual.reason, deferred=deferred, listing=listing
    )


def is_outdated(plan: ToolPlan, catalog: Catalog) -> bool:
    """Whether it lists other tools than there are. No search could find a new one, or hide a denied one."""
    listed = {tool["name"] for tool in plan.deferred} - {*plan.names.values()}
    return plan.search == "client" and listed != catalog.tools.keys()


def has_list(messages: Sequence[Json]) -> bool:
    return _find_list(messages) is not None


def tokens_listed(catalog: Catalog) -> int:
    """What Claude Code would spend on naming these tools, if they were its own."""
    return estimate_tokens("\nmcp__".join(catalog.tools))


def with_our_tools(messages: Sequence[Json], plan: ToolPlan) -> list[Json]:
    changed = list(messages)

    def change(at: int, index: int, beside: Sequence[Json] = (), **fields: object) -> None:
        content = [*blocks_of(changed[at]), *beside]
        content[index] = content[index] | fields
        changed[at] = changed[at] | {"content": content}

    if place := _find_list(messages):
        at, index, found = place
        change(at, index, text=found.string[: found.end()] + plan.listing + found.string[found.end() :])
    for_scripts = unloaded = [plan.names[PYTHON], plan.names[READ]]
    tools = [tool["name"] for tool in plan.deferred if tool["name"] not in for_scripts]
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
    """The API allows only references in this result, so Claude Code's text must move beside it."""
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
    """Each search that the client has answered, with the place of its result.

    While a server call waits, only results may follow, so a result whose text would have to move is left out.
    """
    asked: dict[str | None, _Search] = {}
    waiting: set[str | None] = set()
    for at, message in enumerate(messages):
        for index, block in enumerate(blocks_of(message)):
            if block["type"] == "tool_use" and block.get("name") == TOOL_SEARCH:
                with suppress(msgspec.ValidationError):
                    asked[block.get("id")] = msgspec.convert(block.get("input"), _Search)
            elif block["type"] == "server_tool_use":
                waiting.add(block.get("id"))
            elif search := asked.get(block.get("tool_use_id", "")):
                if not (block.get("is_error") or (waiting and _notes_in(block))):
                    yield at, index, search
            elif waiting:
                waiting.discard(block.get("tool_use_id"))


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
