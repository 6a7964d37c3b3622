"""One client request, answered by as many upstream rounds as it takes.

`entry` reads the request, and has `history` restore the conversation. `driver` then asks `core.decide`
what to do next, and does it: `model_round` gets a response from the API, and `calls` answers its calls.
`plan` and `prepare` settle the engine and the tools, and `recovery` changes a request that was refused.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from ..formats.openai_chat import CHAT
from ..gate import Caller
from ..runtime import Bridge
from ..upstream.api import Client, Request, Upstream
from .counting import count_tokens
from .entry import respond

Handler = Callable[[Bridge, Caller, Request, Upstream, Client], Awaitable[None]]

# What answers a POST to each path. All other paths are only passed on.
HANDLERS: dict[str, Handler] = {"/v1/messages": respond, "/v1/messages/count_tokens": count_tokens}
# The same under `/openai`.
OPENAI_HANDLERS: dict[str, Handler] = {"/v1/chat/completions": partial(respond, wire=CHAT)}
