"""The protocol's methods, for every protocol version and both transports."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import mcp_types as types
import structlog
from anyio.abc import TaskGroup
from cachetools import LRUCache
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from ...jsonio import Json, digest
from ...runtime import Bridge
from ...scope import Scope
from . import resources_and_prompts, tools
from .caller import NAME, McpCaller, is_bridge
from .elicitation import Questions
from .list_changes import ListChanges
from .progress import notifying

log = structlog.get_logger()

INSTRUCTIONS = (
    "Many tools are reached through this server. Find them with search_tools, then call them from one "
    "run_python script, and print only what you need."
)
_SESSIONS = 20_000
# How long a paused call outlives its approval, so that a slow client still learns how it ended.
_GRACE_SECONDS = 120
_FIRST_WITH_LINKS = "2025-06-18"
_COMPLETE = {"resultType": "complete"}
# Lists differ by caller and change with the servers.
_UNCACHED = {**_COMPLETE, "ttlMs": 0, "cacheScope": "private"}


class McpServer(Server[Any]):
    def __init__(
        self, bridge: Bridge, tasks: TaskGroup, caller_of: Callable[[ServerRequestContext], McpCaller]
    ) -> None:
        super().__init__(
            NAME,
            version=version(NAME),
            instructions=INSTRUCTIONS,
            # No schema of ours puts an argument in a header, so a call needs no listing first.
            get_tool_input_schema=lambda name: None,
        )
        self._bridge, self._tasks, self._caller_of = bridge, tasks, caller_of
        self._questions = Questions(tasks, lambda: bridge.config.approvals.timeout + _GRACE_SECONDS)
        self._sessions: LRUCache[tuple[str, ...], tools.ScriptSession] = LRUCache(_SESSIONS)
        self._changes = ListChanges(bridge, _SESSIONS)
        tasks.start_soon(_aside, "clients will not be told of changed tools", self._changes.watch)
        self._is_warm = False
        # The SDK's default middleware only traces, and our spans are made from the turn's log.
        self.middleware.clear()
        self.add_request_handler("tools/list", types.PaginatedRequestParams, self._list_tools)
        self.add_request_handler("tools/call", types.CallToolRequestParams, self._call_tool)
        self.add_request_handler("resources/read", types.ReadResourceRequestParams, self._read_resource)
        self.add_request_handler("prompts/get", types.GetPromptRequestParams, self._get_prompt)
        for method in resources_and_prompts.LISTS:
            self.add_request_handler(method, types.PaginatedRequestParams, self._list_items)

    def create_initialization_options(self, *args: Any, **options: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def _list_tools(self, request: ServerRequestContext, params: object) -> Json:
        if _from_bridge(request):
            log.warning("a bridge lists this one as a server, and is given no tools")
            return {"tools": [], **_UNCACHED}
        if not self._is_warm:
            self._is_warm = True
            self._tasks.start_soon(_aside, "scripts cannot run here", self._bridge.sandboxes.prepare)
        scope = self._caller_of(request).scope
        if request.protocol_version in MODERN_PROTOCOL_VERSIONS:  # Such a client does not keep the list.
            listed = await tools.listing(self._bridge, scope)
        else:
            listed = await self._changes.list_for(_session_key(request, scope), request.session, scope)
        return {"tools": listed, **_UNCACHED}

    async def _call_tool(self, request: ServerRequestContext, params: types.CallToolRequestParams) -> Json:
        caller, headers = self._served(request), request.request.headers if request.request else {}
        session = self._session(request, caller.scope)
        async with notifying(request) as notify:
            work = partial(
                tools.call, self._bridge, session, params.name, params.arguments or {}, headers, notify
            )
            result = await self._questions.around(request, caller, work)
        if request.protocol_version < _FIRST_WITH_LINKS:
            result["content"] = [block for block in result["content"] if block["type"] != "resource_link"]
        return _COMPLETE | result

    async def _list_items(self, request: ServerRequestContext, params: object) -> Json:
        scope, method = self._caller_of(request).scope, request.method
        items = (
            []
            if _from_bridge(request)
            else await resources_and_prompts.list_all(self._bridge.gate, scope, method)
        )
        return {resources_and_prompts.LISTS[method][0]: items, **_UNCACHED}

    async def _read_resource(
        self, request: ServerRequestContext, params: types.ReadResourceRequestParams
    ) -> Json:
        work = partial(resources_and_prompts.read_resource, self._bridge, params.uri)
        result = await self._questions.around(request, self._served(request), work)
        return result if "requestState" in result else result | _UNCACHED

    async def _get_prompt(self, request: ServerRequestContext, params: types.GetPromptRequestParams) -> Json:
        work = partial(
            resources_and_prompts.get_prompt, self._bridge.gate, params.name, params.arguments or {}
        )
        return _COMPLETE | await self._questions.around(request, self._served(request), work)

    def _served(self, request: ServerRequestContext) -> McpCaller:
        if _from_bridge(request):
            raise MCPError(types.INVALID_REQUEST, "A bridge serves nothing to a bridge.")
        return self._caller_of(request)

    def _session(self, request: ServerRequestContext, scope: Scope) -> tools.ScriptSession:
        if (key := _session_key(request, scope)) not in self._sessions:
            self._sessions[key] = tools.ScriptSession()
        return self._sessions[key]


def _session_key(request: ServerRequestContext, scope: Scope) -> tuple[str, ...]:
    if not (http := request.request):
        return (scope.id,)
    if request.protocol_version in MODERN_PROTOCOL_VERSIONS:
        # The stateless protocol has no sessions, so only these tell one caller's clients apart.
        return scope.id, digest(_client_name(request), http.headers.get("x-bridge-session")), "stateless"
    return scope.id, http.headers["mcp-session-id"]


async def _aside(failure: str, work: Callable[[], Awaitable[None]]) -> None:
    """Background work, whose failure must not end the server."""
    try:
        await work()
    except Exception as error:
        log.error(failure, error=str(error))


def _client_name(request: ServerRequestContext) -> str:
    return params.client_info.name if (params := request.session.client_params) else ""


def _from_bridge(request: ServerRequestContext) -> bool:
    return is_bridge(_client_name(request))
