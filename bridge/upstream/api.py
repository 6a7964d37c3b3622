"""The two ends of an exchange: where requests go, and where the reply goes."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Protocol

import msgspec

from ..errors import Provider, RequestError

# Headers that describe one hop or one encoding of a body, so a proxy must not copy them.
HOP_HEADERS = frozenset(
    {
        "accept-encoding",
        "connection",
        "content-encoding",
        "content-length",
        "expect",
        "host",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)


def end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    return {lower: value for name, value in headers.items() if (lower := name.lower()) not in HOP_HEADERS}


class Request(msgspec.Struct, frozen=True):
    method: str
    # The path and query, still percent-encoded.
    target: str
    # Names are in lower case.
    headers: Mapping[str, str]
    body: bytes = b""
    # In place of `body`, for an upload that is only passed on.
    upload: AsyncIterator[bytes] | None = None
    provider: Provider = "anthropic"

    def with_body(self, body: bytes) -> "Request":
        return msgspec.structs.replace(self, body=body)


class Response(msgspec.Struct, frozen=True):
    status: int
    # Names are in lower case.
    headers: dict[str, str]
    chunks: AsyncIterator[bytes]

    async def read(self) -> bytes:
        return b"".join([chunk async for chunk in self.chunks])


class UnreachableError(RequestError):
    """The connection to the API could not be made, or broke."""

    def __init__(self, message: str) -> None:
        super().__init__(502, message)


class Upstream(Protocol):
    @property
    def url(self) -> str: ...

    @property
    def platform(self) -> str | None:
        """The name of a cloud platform that lacks programmatic tool calling, if this is one."""

    def send(self, request: Request) -> AbstractAsyncContextManager[Response]:
        """Raises `UnreachableError`, also while the body is read."""


class Client(Protocol):
    async def start(self, status: int, headers: Mapping[str, str]) -> None: ...

    async def send(self, data: bytes, *, last: bool = False) -> None:
        """Waits while the client is behind."""


async def relay(
    request: Request,
    upstream: Upstream,
    client: Client,
    headers: Mapping[str, str],
    unless: Callable[[bytes], bool] | None = None,
) -> bool:
    """Pass an exchange through untouched, but for `headers` added to the response.

    False, with nothing sent to the client, if it is a 400 and `unless` is true of its body.
    """
    async with upstream.send(request) as response:
        refusal = await response.read() if unless and response.status == 400 else b""
        if unless and refusal and unless(refusal):
            return False
        await client.start(response.status, {**response.headers, **headers})
        if refusal:
            await client.send(refusal)
        async for chunk in response.chunks:
            await client.send(chunk)
    await client.send(b"", last=True)
    return True
