"""The small endpoints: probes, a turn's log, and approvals."""

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ...config.models import Role
from ...errors import RequestError
from ...gate import identify, operator_of
from ...gate.identity import bare_token
from ...jsonio import BAD_JSON, dumps
from ...report.turn_log import callers_turn
from ...runtime import Bridge
from ..mcp.sign_in import resource_metadata
from .proxy import headers_of, read_body

_ANSWER_BYTES = 65536


class _Answer(msgspec.Struct):
    approve: bool


def bridge_of(request: Request) -> Bridge:
    bridge: Bridge = request.app.state.bridge
    return bridge


def json_response(value: object, status: int = 200) -> Response:
    return Response(dumps(value), status, {"cache-control": "no-store"}, "application/json")


def error_response(error: RequestError) -> Response:
    response = json_response(error.body(), error.status)
    response.headers.update(error.headers)
    return response


def require_operator(request: Request, *roles: Role) -> tuple[str, tuple[Role, ...]]:
    """The name and roles of the request's operator, who must have one of `roles`."""
    headers = request.headers
    token = headers.get("x-bridge-token") or bare_token(headers.get("authorization", ""))
    if (operator := operator_of(bridge_of(request).config, token)) is None:
        raise RequestError(401, "This takes the operator's token, as `Authorization: Bearer`.")
    name, held = operator
    if set(held).isdisjoint(roles):
        raise RequestError(403, f"This takes the role {' or '.join(roles)}, which operator {name!r} lacks.")
    return operator


async def refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        try:
            identify(bridge_of(request).config, request.headers)
            error = RequestError(
                error.status_code, f"{error.detail}: {request.method} {request.url.path[:200]}"
            )
        except RequestError as unauthenticated:
            error = unauthenticated
    return error_response(error if isinstance(error, RequestError) else RequestError(503, str(error)))


async def health(request: Request) -> Response:
    return json_response({"status": "ok"})


async def readiness(request: Request) -> Response:
    ready = bridge_of(request).is_ready
    return json_response({"status": "ready" if ready else "starting"}, 200 if ready else 503)


async def protected_resource(request: Request) -> Response:
    return json_response(resource_metadata(bridge_of(request).config, request.headers))


async def turn(request: Request) -> Response:
    bridge = bridge_of(request)
    scope = (await bridge.identify(headers_of(request.scope), needs_agent=False)).scope
    if owned := await callers_turn(bridge.store, scope, request.path_params["id"]):
        found = owned[1]
        for call in found.calls:
            call.rule = call.approver = ""
            if call.outcome == "unknown_tool":
                call.decision = ""  # It would tell a hidden tool from one that does not exist.
        return json_response(found)
    raise RequestError(404, "You have no turn with that id.")


async def waiting_approvals(request: Request) -> Response:
    require_operator(request, "view", "approve")
    return json_response(await bridge_of(request).gate.approvals.pending())


async def answer_approval(request: Request) -> Response:
    approvals, approval_id = bridge_of(request).gate.approvals, request.path_params["id"]
    body = await read_body(request.receive, request.headers, _ANSWER_BYTES)
    if "x-bridge-signature" in request.headers:
        answered = await approvals.answer_signed(request.headers, body, approval_id)
    else:
        name, _ = require_operator(request, "approve")
        try:
            answer = msgspec.json.decode(body, type=_Answer)
        except BAD_JSON as error:
            raise RequestError(400, f'Expected {{"approve": true or false}}: {error}') from None
        answered = await approvals.answer(approval_id, answer.approve, name)
    if not answered:
        raise RequestError(404, await approvals.why_not_waiting(approval_id))
    return json_response({"id": approval_id})
