"""A request to `/v1/messages`: passed through untouched, or made into a turn."""

from contextlib import nullcontext
from dataclasses import replace
from urllib.parse import quote
from weakref import WeakKeyDictionary

import structlog

from ..catalog import Catalog
from ..config.models import Config
from ..errors import RequestError, StoreError
from ..gate import Caller
from ..report.ledger import new_turn_id
from ..runtime import Bridge
from ..scope import Scope
from ..upstream.api import Client, Request, Upstream, relay
from . import archive, connectors, loop
from .client_tools import TOOL_SEARCH, ClientTools
from .failures import RoundError
from .history import Stored, restore
from .journal import Attempt, find_attempt
from .merge import Reply
from .output import Output
from .request import TOO_DEEP, ClientRequest
from .state import Turn

log = structlog.get_logger()

_UNTOUCHED = {"x-bridge-engine": "none", "x-bridge-history": "untouched"}
# For each catalog, its latest view without the tools that a client has too.
_views: WeakKeyDictionary[Catalog, tuple[set[str], Catalog]] = WeakKeyDictionary()


async def respond(bridge: Bridge, caller: Caller, http: Request, upstream: Upstream, client: Client) -> None:
    """`http` has the caller's headers for upstream. A `RequestError` comes before anything is sent,
    unless the connection of an untouched request breaks."""
    limit = bridge.config.limits.concurrent_turns
    if bridge.open_turns >= limit:
        raise RequestError(529, f"ptc-bridge is at its limit of {limit} concurrent turns.")
    bridge.open_turns += 1
    bridge.requests_seen += 1
    try:
        request, headers = ClientRequest(http), {"x-bridge-turn": new_turn_id()}
        output = Output(client, Reply(request.model, streams=request.streams), headers)
        if _is_aside(bridge.config, request):
            await relay(http, upstream, client, headers | _UNTOUCHED)
        else:
            await _take(bridge, caller, request, upstream, output)
    except RecursionError:
        raise RequestError(400, TOO_DEEP) from None
    finally:
        bridge.open_turns -= 1


def _is_aside(config: Config, request: ClientRequest) -> bool:
    """Whether this is one of an agent's side requests, which have no use for tools of ours."""
    names = [tool.get("name") for tool in request.body.get("tools") or ()]
    if config.attach == "with-tools" and not (names or request.body.get("mcp_servers")):
        return True
    # A subagent that may not even search was given a short list of tools, and the bridge's are not on it.
    if "x-claude-code-agent-id" in request.http.headers and TOOL_SEARCH not in names:
        return True
    # Claude Code's WebSearch is a request of its own, with that one tool.
    return request.from_claude_code and names == ["web_search"]


async def _take(
    bridge: Bridge, caller: Caller, request: ClientRequest, upstream: Upstream, output: Output
) -> None:
    """Answer the request as a turn, unless there is nothing to add to it and nothing to put back."""
    taken, passed = connectors.take_over(request.body, bridge.config.connectors)
    if passed:
        output.headers["x-bridge-connectors-passed"] = ", ".join(quote(name) for name in passed)[:1000]
    if taken:
        caller = replace(caller, scope=replace(caller.scope, connectors=taken))
    tools = ClientTools(request, bridge.config.keep)
    catalog = _without_twins(await bridge.gate.catalog(caller.scope, tools.adopted, tools.adopted_key), tools)
    choice = request.tool_choice
    is_forced_elsewhere = choice.get("type") == "tool" and choice.get("name") not in catalog.tools
    wanted = bool(catalog.tools or taken) and choice.get("type") != "none" and not is_forced_elsewhere
    stored, attempt = await _look_up(bridge, caller.scope, request, wanted=wanted)
    if not (wanted or stored):
        # Its thinking or its open script may be bound to hidden rounds that the store has lost.
        unless = _misses_our_rounds if catalog.tools else None
        if await relay(request.http, upstream, output.client, output.headers | _UNTOUCHED, unless):
            return
    if request.body.get("thread"):
        message = "ptc-bridge needs the whole history with each request, so it cannot use `thread`."
        raise RequestError(400, message, code="thread_unsupported_request")

    conversation = restore(request, tools.digest, stored)
    if attempt:
        same_request = attempt.key == request.own_key
        attempt.goes_on = conversation.resume(attempt.record, attempt.writes, same_request=same_request)
    with output.pinging() if request.streams else nullcontext():
        await loop.run(Turn(bridge, caller, request, tools, catalog, conversation, upstream, output), attempt)


def _misses_our_rounds(refusal: bytes) -> bool:
    error = RoundError(400, {}, refusal)
    return error.is_about_signatures or "pending tool uses" in error.text


async def _look_up(
    bridge: Bridge, scope: Scope, request: ClientRequest, *, wanted: bool
) -> tuple[Stored, Attempt | None]:
    try:
        stored, ambiguous = await archive.load(bridge.store, scope.id, request)
        if not (wanted or stored):
            return {}, None
        return stored, await find_attempt(bridge.store, scope.id, request, max(stored, default=-1), ambiguous)
    except StoreError as error:
        log.warning("going on without the hidden rounds", error=str(error))
        return {}, None


def _without_twins(catalog: Catalog, tools: ClientTools) -> Catalog:
    """Where the client has a tool too, under our name or as `mcp__<server>__<tool>`, its own wins."""
    twins = tools.twins & catalog.tools.keys()
    if not twins:
        return catalog
    if (cached := _views.get(catalog)) is None or cached[0] != twins:
        cached = _views[catalog] = twins, catalog.only(lambda tool: tool.name not in twins)
    return cached[1]
