"""The tools of one request: those that go upstream, and which blocks of the response the client sees."""

from ..catalog import Catalog
from ..clients.adoption import ClientTools
from ..core.blocks import CODE_TOOLS, script_of, without, without_references
from ..core.events import Found, ToolPlan
from ..core.state import TurnState
from ..jsonio import Json, estimate_tokens
from ..redaction_mark import holds_mark
from ..report.baseline import CODE_EXECUTION_TOKENS
from ..results import refusal_to_write
from ..tools.session import ToolSession
from .base import callable_as

_SERVER_SEARCHES = ("bm25", "regex", "shared")
# The API changes its prompt when the first deferred tool appears, so one is there from the start.
_PLACEHOLDER: Json = {
    "name": "ptc_bridge_placeholder",
    "description": "Never called.",
    "input_schema": {"type": "object", "properties": {}},
}


class RequestTools:
    def __init__(self, plan: ToolPlan, client: ClientTools, state: TurnState) -> None:
        self.plan, self._client, self._state = plan, client, state
        # Every definition, where the API does the searching.
        self.searchable: dict[str, Json] = {}
        # Tools that no search can load: they are loaded already, or their old references are gone.
        self.not_searchable = {*plan.loaded, *plan.dropped}
        # Whether the model has been told of a redaction.
        self.has_redactions = False

    @classmethod
    async def of(cls, plan: ToolPlan, client: ClientTools, session: ToolSession) -> "RequestTools":
        offer = cls(plan, client, session.state)
        if plan.search in _SERVER_SEARCHES:
            tools = [tool for name, tool in session.catalog.tools.items() if name not in offer.not_searchable]
            for tool, definition in zip(tools, await session.definitions(tools), strict=True):
                offer.searchable[tool.name] = callable_as(definition, tool, plan)
        return offer

    def tools(self, found: dict[str, Found]) -> list[Json]:
        tools = [*self._client.kept, *(() if self.plan.inline_at else self.plan.tools)]
        if marker := self._client.moved_marker:
            tools[-1] = {**tools[-1], "cache_control": marker}
        deferred: dict[str, Json | None] = dict(self.searchable)
        for tool in self.plan.deferred:
            deferred[tool["name"]] = tool
        if self.plan.search == "bridge" and self.plan.engine != "local":
            deferred[_PLACEHOLDER["name"]] = _PLACEHOLDER
        for name, each in found.items():
            deferred[name] = each.definition
        for name, definition in deferred.items():
            if definition and name not in self.not_searchable and name not in self._client.names:
                tools.append({**definition, "defer_loading": True})
        return tools

    def tokens(self, found: dict[str, Found], catalog: Catalog) -> int:
        """About what it adds to the prompt, with the tools found so far."""
        if self.plan.search == "deferred":
            ours = [each.definition for each in found.values()]
            return sum(catalog.classic_tokens.values()) + estimate_tokens(ours)
        loaded = sum(tool.tokens for name in found if (tool := catalog.tools.get(name)))
        standing = estimate_tokens(self.plan.tools)
        return standing + loaded + CODE_EXECUTION_TOKENS * self.plan.own_code

    def client_visible_block(self, block: Json) -> Json | None:
        """The block as the client should see it: the same object, a changed copy, or None if it is hidden."""
        kind = block["type"]
        if kind == "tool_use":
            is_clients = block["name"] in self._client.names and block["name"] not in self._client.removed
            # Such a client also has tools that it has named, but not sent.
            if self.plan.search == "deferred":
                is_clients = all(block["name"] != tool["name"] for tool in self.plan.deferred)
            if not (is_clients or block.get("toolset_name")):
                return None
            # Once a result is altered, a call is held until it is whole, and refused if it copies that form.
            saw_cut, saw_table = self._state.has_cuts, self._state.has_tables
            if (saw_cut or saw_table or self.has_redactions) and not script_of(block):
                arguments = block.get("input")
                is_copy = refusal_to_write(block["name"], arguments, saw_table=saw_table, saw_cut=saw_cut)
                return None if is_copy or (self.has_redactions and holds_mark(arguments)) else dict(block)
        elif kind == "server_tool_use" or kind.endswith("_tool_result"):
            family = block["name"] if kind == "server_tool_use" else kind.removesuffix("_tool_result")
            if family in CODE_TOOLS and self.plan.own_code:
                return None
            if family.startswith("tool_search"):
                if self.plan.search in ("bm25", "regex"):
                    return None
                # A reference to our tool would break any request that the client sends without us.
                return without_references(block, self.searchable)
        return without(block, "caller") if self.plan.own_code and script_of(block) else block
