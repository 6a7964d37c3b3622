"""The Responses API's own state: requests that go on from a stored response, retrieve it or delete it."""

from contextlib import suppress
from urllib.parse import quote, unquote

import anyio
import structlog
from msgspec.structs import replace

from ..clients.end_user import with_claimed_user
from ..errors import RequestError, StoreError
from ..formats.openai.request import metadata_of
from ..formats.openai_responses import Responses
from ..formats.openai_responses.links import Link, Links
from ..formats.openai_responses.parsing import parse
from ..formats.openai_responses.upstream_body import upstream_body
from ..gate import Caller
from ..history.lookup import KEY_HEADER
from ..jsonio import BAD_JSON, dumps, loads
from ..runtime import Bridge
from ..upstream.api import Client, Request, Upstream, relay
from . import counting, untouched_calls
from .entry import respond
from .response_owners import noting_ids, require_own

log = structlog.get_logger()


async def create(bridge: Bridge, caller: Caller, http: Request, upstream: Upstream, client: Client) -> None:
    wire = await _wire_for(bridge, caller, http, upstream)
    links, conversation = wire.links, wire.parsed.conversation
    if wire.parsed.raw.get("store") is not False:
        client = noting_ids(bridge.store, caller, client)
    is_answered = False
    try:
        await respond(bridge, caller, http, upstream, client, wire)
        is_answered = True
    finally:
        # A conversation keeps what it is sent, even by a request that leaves no link.
        if conversation and wire.chain and not wire.has_ended:
            with suppress(StoreError), anyio.CancelScope(shield=True):
                if wire.has_begun:
                    await links.save_answered(conversation, wire.chain[-1].id, wire.answered)
                elif is_answered and KEY_HEADER not in http.headers:
                    await links.leave(conversation)


async def count_tokens(
    bridge: Bridge, caller: Caller, http: Request, upstream: Upstream, client: Client
) -> None:
    wire = await _wire_for(bridge, caller, http, upstream)
    await counting.count_tokens(bridge, caller, http, upstream, client, wire, upstream_body)


async def start_conversation(
    bridge: Bridge, caller: Caller, http: Request, upstream: Upstream, client: Client
) -> None:
    await require_own(bridge.store, caller, parse(http.body or b"{}").named_ids)
    await relay(http, upstream, noting_ids(bridge.store, caller, client), {})


async def retrieve_or_delete(
    bridge: Bridge, caller: Caller, http: Request, upstream: Upstream, client: Client
) -> None:
    path, _, query = http.target.partition("?")
    folder, _, name = path.rpartition("/")
    links = Links(bridge.store, caller.scope.id, caller.scope.id)
    try:
        link = await links.find(unquote(name))
    except StoreError as error:
        raise RequestError(503, f"The bridge cannot tell which rounds this response has: {error}") from None
    if link is None or "stream=true" in query:
        await require_own(bridge.store, caller, [unquote(name)])
        await relay(http, upstream, noting_ids(bridge.store, caller, client), {})
        return

    async def ask(round_id: str) -> tuple[int, dict[str, str], bytes]:
        target = f"{folder}/{quote(round_id, safe='')}{'?' * bool(query)}{query}"
        async with upstream.send(replace(http, target=target)) as response:
            return response.status, response.headers, await response.read()

    if http.method == "GET":
        status, headers, data = await ask(link.rounds[-1])
    else:
        # A round that is gone already was deleted by an earlier try. Any other failure keeps the link.
        answers = [await ask(round_id) for round_id in link.rounds]
        failures = [answer for answer in answers if answer[0] not in (200, 404)]
        status, headers, data = failures[0] if failures else min(answers, key=lambda answer: answer[0])
        if not failures:
            await links.delete(link)
    await client.start(status, headers)
    await client.send(_as_the_client_knows_it(data, link) if status == 200 else data, last=True)


async def _wire_for(bridge: Bridge, caller: Caller, http: Request, upstream: Upstream) -> Responses:
    parsed = parse(http.body)
    scope = with_claimed_user(caller.scope, {"metadata": metadata_of(parsed.raw)})
    links, conversation = Links(bridge.store, scope.id, caller.scope.id), parsed.conversation
    wire = Responses(parsed, links, [], {})
    if not (named := parsed.named_ids):
        return wire
    await require_own(bridge.store, caller, named)
    try:
        wire.known_items = await links.items(parsed.references)
        wire.chain = await links.chain(parsed.raw.get("previous_response_id"), conversation)
        if conversation and wire.chain:
            wire.answered = await links.answered(conversation, wire.chain[-1].id)
    except StoreError as error:
        log.warning("going on without the stored responses", error=str(error))
    wire.held = await untouched_calls.recall(bridge, wire, http, upstream)
    return wire


def _as_the_client_knows_it(data: bytes, link: Link) -> bytes:
    with suppress(TypeError, AttributeError, *BAD_JSON):
        body = {**loads(data), "id": link.id}
        if "output" in body:
            tools = [tool for tool in body.get("tools") or () if tool.get("name") not in link.our_tools]
            body |= {**link.fields, "output": link.output, "tools": tools}
        return dumps(body)
    return data
