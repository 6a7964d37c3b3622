"""One client request, answered by as many upstream rounds as it takes.

`entry` reads the request, and has `history` restore the conversation. `driver` then asks `core.decide`
what to do next, and does it: `model_round` gets a response from the API, and `calls` answers its calls.
`plan` and `prepare` settle the engine and the tools, and `recovery` changes a request that was refused.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from ..errors import Provider
from ..formats.openai_chat import CHAT
from ..gate import Caller
from ..runtime import Bridge
from ..upstream.api import Client, Request, Upstream
from . import stored_responses
from .counting import count_tokens
from .entry import respond

Handler = Callable[[Bridge, Caller, Request, Upstream, Client], Awaitable[None]]

# What answers a POST to each path. All other paths are only passed on.
HANDLERS: dict[str, Handler] = {"/v1/messages": respond, "/v1/messages/count_tokens": count_tokens}
_OPENAI_HANDLERS: dict[str, Handler] = {
    "/v1/chat/completions": partial(respond, wire=CHAT),
    "/v1/conversations": stored_responses.start_conversation,
    "/v1/responses": stored_responses.create,
    "/v1/responses/compact": stored_responses.create,
    "/v1/responses/input_tokens": stored_responses.count_tokens,
}


def handler_for(provider: Provider, method: str, path: str) -> Handler | None:
    if method == "POST":
        return (_OPENAI_HANDLERS if provider == "openai" else HANDLERS).get(path.rstrip("/"))
    is_one_response = provider == "openai" and path.rpartition("/")[0] == "/v1/responses"
    return stored_responses.retrieve_or_delete if is_one_response and method in ("GET", "DELETE") else None
