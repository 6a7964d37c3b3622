"""The page's status and approvals, and what its other answers share."""

import secrets
import time

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from ....errors import RequestError, StoreError
from ....jsonio import Json, dumps
from ....runtime import Bridge
from ..routes import bridge_of, json_response, require_operator

_QUERY_WORDS = 10
_IDS_ASKED = 200


def operators_bridge(request: Request) -> Bridge:
    require_operator(request, "view")
    return bridge_of(request)


def whole_number(request: Request, name: str, default: int) -> int:
    text = request.query_params.get(name) or str(default)
    if not (text.isdecimal() and len(text) <= 12):
        raise RequestError(400, f"`{name}` must be a whole number of at most twelve digits.")
    return int(text)


def fold(text: str) -> str:
    """For a search that finds a tool by its server's spelling as well as by the model's."""
    return text.casefold().replace("-", "_").replace(".", "_").replace("/", "_")


def words_of(request: Request) -> list[str]:
    return fold(request.query_params.get("q", "")).split()[:_QUERY_WORDS]


def as_text(arguments: Json, indent: int = 0) -> str:
    """JavaScript would round large numbers, and a person must see the value that is sent."""
    return msgspec.json.format(dumps(arguments), indent=indent).decode()


async def status(request: Request) -> Response:
    operator, roles = require_operator(request, "view", "approve")
    bridge, state = bridge_of(request), request.app.state
    config, waiting, problem = bridge.config, 0, None
    try:
        waiting = len(await bridge.gate.approvals.pending())
    except StoreError as error:
        problem = bridge.gate.scrub(str(error))
    if getattr(state, "config", None) is not config:
        state.config, state.config_version = config, secrets.token_hex(4)
    may_view = "view" in roles
    return json_response(
        {
            "operator": operator,
            "roles": roles,
            "engine": config.engine,
            # It changes at each reload.
            "config_version": state.config_version,
            "agents": list(config.agents) if may_view else [],
            "groups": sorted({name for rule in config.rules for name in rule.groups or ()})
            if may_view
            else [],
            "servers": bridge.gate.server_status() if may_view else [],
            "open_turns": bridge.open_turns,
            "waiting": waiting,
            "problem": problem,
        }
    )


async def approvals(request: Request) -> Response:
    """The waiting calls, and how those in `shown` ended that no longer wait."""
    require_operator(request, "view", "approve")
    desk = bridge_of(request).gate.approvals
    waiting = [
        {
            "id": call.id,
            "tool": call.tool,
            "agent": call.agent,
            "user": call.user,
            "arguments": as_text(call.arguments, indent=2),
            # The browser's clock may differ from ours.
            "seconds_left": call.expires - time.time(),
        }
        for call in await desk.pending()
    ]
    shown = request.query_params.get("shown", "").split(",")[:_IDS_ASKED]
    return json_response({"waiting": waiting, "ended": await desk.ended(shown)})
