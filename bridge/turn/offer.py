"""What the bridge adds to a request, and which blocks of the response are therefore its own."""

from .. import own_tools
from ..catalog import Catalog, Tool
from ..config.models import Config, Engine
from ..gate.catalogs import absent_user_servers
from ..jsonio import Json, estimate_tokens
from ..report.classic import CODE_EXECUTION_TOKENS
from ..toolbox import Toolbox
from .blocks import CODE_TOOLS, blocks_of, script_of, without
from .client_tools import ClientTools
from .conversation import Conversation
from .record import Setup
from .transcript import references, without_references

CODE_VERSION = "code_execution_20260120"
CALLING_VERSIONS = ("code_execution_20250825", CODE_VERSION, "code_execution_20260521")
SERVER_SEARCHES = ("bm25", "regex", "shared")
_MAX_DEFERRED = 10_000
_MAX_OFFERED_AGAIN = 30
# The API changes its prompt when the first deferred tool appears, so one is there from the start.
_PLACEHOLDER: Json = {
    "name": "ptc_bridge_placeholder",
    "description": "Never called.",
    "input_schema": {"type": "object", "properties": {}},
}


def style_of(setup: Setup) -> str:
    return setup.caller or setup.engine


async def make_setup(
    engine: Engine, reason: str, toolbox: Toolbox, client: ClientTools, conversation: Conversation
) -> Setup:
    catalog = toolbox.catalog
    usual = (own_tools.SEARCH, own_tools.READ, own_tools.PYTHON)
    names = {name: _free_name(name, client, catalog) for name in usual}
    setup = Setup(
        engine, _search_mode(toolbox.bridge.config, engine, catalog, client), names, [], reason=reason
    )
    if engine == "container":
        setup.caller, setup.own_code = client.code_version or CODE_VERSION, not client.code_version
    setup.dropped = [
        name
        for name, found in conversation.found.items()
        if found.style != style_of(setup)
        or name in client.names
        or name == client.forces_ours
        or setup.search == "off"
    ]
    # Tools whose searches are gone from the history are offered outright.
    lost = [name for name in conversation.known if name not in conversation.found]
    if lost:
        # A later search may have found one again, and its definition went with the first.
        referred = {n for m in conversation.transcript.messages for b in blocks_of(m) for n in references(b)}
        setup.dropped += [name for name in lost if name in referred]
    lost = lost[-_MAX_OFFERED_AGAIN:]
    wanted = (
        list(catalog.tools) if setup.search == "off" else [*setup.dropped, *lost, client.forces_ours or ""]
    )
    if engine == "local":
        wanted += [name for name, tool in catalog.tools.items() if tool.direct]
    loaded = [catalog.tools[name] for name in dict.fromkeys(wanted) if name in catalog.tools]
    setup.loaded = [tool.name for tool in loaded]

    plain = [t for t in loaded if engine != "local" or t.direct or t.name == client.forces_ours]
    if setup.own_code:
        setup.tools.append({"type": CODE_VERSION, "name": "code_execution"})
    if setup.search in ("bm25", "regex"):
        name = f"tool_search_tool_{setup.search}"
        setup.tools.append({"type": f"{name}_20251119", "name": name})
    if setup.search == "bridge":
        runner = {"container": "code_execution", "local": names[own_tools.PYTHON]}.get(engine)
        setup.tools.append(
            own_tools.search_tools(catalog.overview(), runner=runner, name=names[own_tools.SEARCH])
        )
    if engine == "local":
        ordinary = {tool.name for tool in plain}
        stubs = await toolbox.stubs([tool for tool in loaded if tool.name not in ordinary])
        setup.tools.append(own_tools.run_python(stubs, names[own_tools.PYTHON]))
    for tool, definition in zip(plain, await toolbox.definitions(plain), strict=True):
        setup.tools.append(
            definition if tool.name == client.forces_ours else callable_as(definition, tool, setup)
        )
    read = own_tools.read_result(names[own_tools.READ])
    setup.tools.append({**read, "allowed_callers": ["direct", setup.caller]} if setup.caller else read)
    return setup


async def through_client_search(usual: Setup, toolbox: Toolbox) -> Setup:
    """Only names until Claude Code's search loads a tool, unless the usual setup costs less than those."""
    catalog, names = toolbox.catalog, usual.names
    tools = list(catalog.tools.values())
    advice = toolbox.advice(tools).values()
    listing = "".join([*(f"\n{tool.name}" for tool in tools), *(f"\n\n{text}" for text in advice)])
    if estimate_tokens(listing) >= estimate_tokens(usual.tools):
        return usual
    families = ", ".join(dict.fromkeys(f"{tool.name.partition('__')[0]}__*" for tool in tools))
    deferred = [
        *await toolbox.definitions(tools, known=catalog.tools),
        own_tools.run_python([f"It can call only these tools: {families}"], names[own_tools.PYTHON]),
        own_tools.read_result(names[own_tools.READ]),
    ]
    return Setup(usual.engine, "client", names, [], reason=usual.reason, deferred=deferred, listing=listing)


def callable_as(definition: Json, tool: Tool, setup: Setup) -> Json:
    return (
        {**definition, "allowed_callers": [setup.caller]} if setup.caller and not tool.direct else definition
    )


def _free_name(name: str, client: ClientTools, catalog: Catalog) -> str:
    while name in client.names or name in catalog.tools:
        name = f"bridge_{name}"
    return name


def _search_mode(config: Config, engine: Engine, catalog: Catalog, client: ClientTools) -> str:
    # A user who signs in later in the conversation needs the search to reach that server's tools.
    if config.search == "off" or (
        config.search == "bridge" and catalog.is_tiny and not absent_user_servers(config, catalog)
    ):
        return "off"
    if engine == "local" or len(catalog.tools) + len(client.kept) > _MAX_DEFERRED:
        return "bridge"
    return "shared" if client.has_search else config.search


class Offer:
    """A setup, as it meets one request's tools."""

    def __init__(self, setup: Setup, client: ClientTools, searchable: dict[str, Json]) -> None:
        self.setup, self._client = setup, client
        # Every definition, where the API does the searching.
        self.searchable = searchable
        # Tools that no search can load: they are loaded already, or their old references are gone.
        self.settled = {*setup.loaded, *setup.dropped}

    @classmethod
    async def of(cls, setup: Setup, client: ClientTools, toolbox: Toolbox) -> "Offer":
        offer = cls(setup, client, {})
        if setup.search in SERVER_SEARCHES:
            tools = [tool for name, tool in toolbox.catalog.tools.items() if name not in offer.settled]
            for tool, definition in zip(tools, await toolbox.definitions(tools), strict=True):
                offer.searchable[tool.name] = callable_as(definition, tool, setup)
        return offer

    def tools(self, conversation: Conversation) -> list[Json]:
        tools = [*self._client.kept, *self.setup.tools]
        if marker := self._client.moved_marker:
            tools[-1] = {**tools[-1], "cache_control": marker}
        deferred: dict[str, Json | None] = dict(self.searchable)
        deferred |= {tool["name"]: tool for tool in self.setup.deferred}
        if self.setup.search == "bridge" and self.setup.engine != "local":
            deferred[_PLACEHOLDER["name"]] = _PLACEHOLDER
        deferred |= {name: found.definition for name, found in conversation.found.items()}
        for name, definition in deferred.items():
            if definition and name not in self.settled and name not in self._client.names:
                tools.append({**definition, "defer_loading": True})
        return tools

    def tokens(self, conversation: Conversation, catalog: Catalog) -> int:
        """About what it adds to the prompt, with the tools found so far."""
        found = sum(tool.tokens for name in conversation.found if (tool := catalog.tools.get(name)))
        standing = estimate_tokens(self.setup.listing or self.setup.tools)
        return standing + found + CODE_EXECUTION_TOKENS * self.setup.own_code

    def show(self, block: Json) -> Json | None:
        """The client's version of a block: the block itself, a changed copy, or None."""
        kind = block["type"]
        if kind == "tool_use":
            if block["name"] not in self._client.names and not block.get("toolset_name"):
                return None
        elif kind == "server_tool_use" or kind.endswith("_tool_result"):
            family = block["name"] if kind == "server_tool_use" else kind.removesuffix("_tool_result")
            if family in CODE_TOOLS and self.setup.own_code:
                return None
            if family.startswith("tool_search"):
                if self.setup.search in ("bm25", "regex"):
                    return None
                # A reference to our tool would break any request that the client sends without us.
                return without_references(block, self.searchable)
        return without(block, "caller") if self.setup.own_code and script_of(block) else block
