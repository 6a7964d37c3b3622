"""The direct engine, which has no scripts. The other engines add theirs to it."""

from collections.abc import Collection, Sequence
from typing import ClassVar

from ..catalog import Tool
from ..clients.adoption import ClientTools
from ..config.models import Engine as EngineName
from ..core.blocks import blocks_of, references, tool_reference
from ..core.calls import Call
from ..core.events import Found, ToolPlan, ToolsFound
from ..formats.base import UpstreamError
from ..jsonio import Json
from ..planning.habits import Loadout
from ..tools import builtin
from ..tools.session import ToolSession
from .handover import Handover
from .workspace import WorkspaceClaim

_MAX_OFFERED_AGAIN = 30


class Engine:
    name: ClassVar[EngineName] = "direct"

    def __init__(self, session: ToolSession, workspace: WorkspaceClaim, handover: Handover) -> None:
        self.session, self.workspace, self.handover = session, workspace, handover
        self.events, self.state = session.events, session.state

    async def make_plan(self, search: str, reason: str, client: ClientTools, loadout: Loadout) -> ToolPlan:
        """Make a plan from the current catalog that fits the conversation's history."""
        catalog = self.session.catalog
        names = own_tool_names(client.names, catalog.tools)
        plan = ToolPlan(self.name, search, names, [], reason=reason)
        self._declare_code(plan, client)
        # What a script prints in the container cannot be cut, so `auto` leaves the model a cheaper way.
        if plan.caller and self.session.bridge.config.engine == "auto":
            plan.direct_too, plan.code_only = True, list(loadout.in_code)
        loaded = self._loaded_tools(plan, client, loadout.tools)
        # A shape that is learned later would change the prefix, so only tools that scripts use have theirs.
        in_prefix = catalog.tools if loadout.whole else loadout.tools
        self.session.unshaped = {name for name in in_prefix if name not in loadout.in_code}
        plan.loaded = [tool.name for tool in loaded]
        if search in ("bm25", "regex"):
            name = f"tool_search_tool_{search}"
            plan.tools.append({"type": f"{name}_20251119", "name": name})
        if search == "bridge":
            runner = self.script_tool_name(plan)
            plan.tools.append(
                builtin.search_tools(catalog.overview(), runner=runner, name=names[builtin.SEARCH])
            )
        plan.tools += await self._definitions(plan, loaded, client.forces_ours, loadout.direct)
        read = builtin.read_result(self.session.bridge.config.limits, names[builtin.READ])
        if search != "bridge" and catalog.held_back:
            # There is no overview, and this is the one tool of ours that every plan has.
            read["description"] += f"\n\nOther tools: {catalog.held_back_overview()}"
        plan.tools.append({**read, "allowed_callers": ["direct", plan.caller]} if plan.caller else read)
        return plan

    async def load(self, plan: ToolPlan, tools: Sequence[Tool], note: str) -> str | list[Json]:
        """The content of a search result that loads these tools, and tells the model `note`."""
        definitions = await self.session.definitions(tools, [*self.state.loaded_definitions, *plan.loaded])
        # The API allows only references in this result, and shows their definitions in its place.
        if note:
            definitions[-1]["description"] += f"\n\n[Also from this search. {note}]"
        found = {
            tool.name: Found(plan.calling_mode, callable_as(definition, tool, plan))
            for tool, definition in zip(tools, definitions, strict=True)
        }
        self.events.add(ToolsFound(found))
        return [tool_reference(tool.name) for tool in tools]

    async def begin_turn(self) -> None:
        """Pick up the container or the variables that the conversation's earlier scripts left."""

    def local_script_tool(self, plan: ToolPlan) -> str | None:
        """The tool whose calls go to `run_script`."""
        return None

    async def run_script(self, call: Call, answered: Sequence[Call]) -> None:
        """Start or resume a script. `answered` has the calls of its that the client has just answered."""
        raise NotImplementedError

    @property
    def container_id(self) -> str | None:
        return None

    async def ran_code_in(self, container: str) -> None:
        """The API has run a script in this container."""

    def recover(self, error: UpstreamError) -> bool:
        """Try to remove the cause of an API error.

        Returns whether anything changed, so that a retry may work.
        """
        return False

    def _declare_code(self, plan: ToolPlan, client: ClientTools) -> None:
        """Add the API's code execution to the plan, if the engine uses it."""

    def script_tool_name(self, plan: ToolPlan) -> str | None:
        return self.local_script_tool(plan)

    def _always_loaded(self) -> list[str]:
        return []

    async def _definitions(
        self, plan: ToolPlan, tools: Sequence[Tool], forced: str | None, direct: Collection[str]
    ) -> list[Json]:
        return [
            definition if tool.name == forced else callable_as(definition, tool, plan)
            for tool, definition in zip(tools, await self.session.definitions(tools), strict=True)
        ]

    def _loaded_tools(self, plan: ToolPlan, client: ClientTools, often_used: Sequence[str]) -> list[Tool]:
        """The tools to offer without a search.

        Also records in the plan which earlier search results are now invalid.
        """
        state, tools = self.state, self.session.catalog.tools
        plan.dropped = [
            name
            for name, found in state.loaded_definitions.items()
            if found.calling_mode != plan.calling_mode
            or name in client.names
            or name == client.forces_ours
            or plan.search == "off"
        ]
        # Tools whose searches are gone from the history are offered outright.
        lost = [name for name in state.ever_found if name not in state.loaded_definitions]
        if lost:
            # A later search may have found one again, and its definition went with the first.
            referred = {n for m in state.transcript.messages for b in blocks_of(m) for n in references(b)}
            plan.dropped += [name for name in lost if name in referred]
        if plan.search == "off":
            return list(tools.values())
        wanted = [
            *often_used,
            *plan.dropped,
            *lost[-_MAX_OFFERED_AGAIN:],
            client.forces_ours or "",
            *self._always_loaded(),
        ]
        return [tools[name] for name in dict.fromkeys(wanted) if name in tools]


def callable_as(definition: Json, tool: Tool, plan: ToolPlan) -> Json:
    if not plan.caller or tool.direct:
        return definition
    is_either = plan.direct_too and tool.name not in plan.code_only
    return {**definition, "allowed_callers": ["direct", plan.caller] if is_either else [plan.caller]}


def own_tool_names(client_names: Collection[str], served_names: Collection[str]) -> dict[str, str]:
    """A name for each of the bridge's tools, by its usual one."""
    names = {}
    for usual in (builtin.SEARCH, builtin.READ, builtin.PYTHON):
        name = usual
        while name in client_names or name in served_names:
            name = f"bridge_{name}"
        names[usual] = name
    return names
