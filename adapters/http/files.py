"""A turn's files, for its own caller alone. A browser saves them, and never runs them."""

from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from ...errors import RequestError
from ...tools.files import file_key, type_of
from .activity import is_callers
from .proxy import headers_of
from .routes import bridge_of

# Any other type could be run as a page, a script or a style sheet of the bridge's own origin.
_INERT = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp", "text/csv", "application/pdf"})
# A person who clicks a link reads this.
_HOW = (
    "A file is only for the caller who made it, so its link does not open on a click. On the bridge's "
    "machine, save it with `ptc-bridge files LINK`. Elsewhere, use `curl -fO -H x-api-key:YOUR_KEY LINK`, "
    "with any x-bridge- headers that your client sends."
)
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": "sandbox; default-src 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


async def turn_file(request: Request) -> Response:
    bridge, turn_id, name = bridge_of(request), request.path_params["id"], request.path_params["name"]
    try:
        scope = (await bridge.identify(headers_of(request.scope), needs_agent=False)).scope
    except RequestError as error:
        raise RequestError(error.status, f"{error} {_HOW}") from None
    key = file_key(turn_id, name)
    [data] = await bridge.store.get(scope.id, [key])
    # Its owner may be a user whom only the request's body named.
    if data is None and (owner := await bridge.feed.find(turn_id, is_callers(scope))):
        [data] = await bridge.store.get(owner, [key])
    if data is None:
        raise RequestError(404, f"You have no such file. {_HOW}")
    kind = type_of(name) if type_of(name) in _INERT else "application/octet-stream"
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(data, headers={**_HEADERS, "content-type": kind, "content-disposition": disposition})
