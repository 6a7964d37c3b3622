"""The servers' resources and prompts, under names that say whose they are."""

import re
from base64 import b64encode
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import quote, unquote

import anyio
import mcp_types as types
import structlog
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel, ValidationError

from ...errors import BridgeError, StoreError
from ...gate import CallContext, Gate
from ...jsonio import Json, digest
from ...runtime import Bridge
from ...scope import Scope
from ...tools.files import file_key, type_of
from ...tools.resources import LIST_SECONDS, usable_servers

log = structlog.get_logger()

URI_ROOT = "ptc-bridge://resources/"
# What stands before `/turns/{id}/files/{name}`.
FILES_ROOT = "ptc-bridge:/"
_FILE = re.compile(rf"{FILES_ROOT}/turns/(\w+)/files/(.+)")
# How many of one result's links can be read by their own URIs.
LINKS = 1000
_URI = re.compile(r'"uri":"([^"\\]+)"')

# For each list: where it puts its items, what an item is, and the field that a client asks for it by.
LISTS: dict[str, tuple[str, type[BaseModel], str]] = {
    "resources/list": ("resources", types.Resource, "uri"),
    "resources/templates/list": ("resourceTemplates", types.ResourceTemplate, "uriTemplate"),
    "prompts/list": ("prompts", types.Prompt, "name"),
}


def resource_uri(server: str, uri: str) -> str:
    """The server's own URI is kept as it is, so that a template still expands."""
    return f"{URI_ROOT}{quote(server, safe='')}/{uri}"


def split_uri(uri: str) -> tuple[str, str]:
    server, _, own = uri.removeprefix(URI_ROOT).partition("/")
    if not (uri.startswith(URI_ROOT) and own):
        message = f"No such resource. Here, a server's URI is written {URI_ROOT}<server>/<uri>."
        raise MCPError(types.INVALID_PARAMS, message, {"uri": uri})
    return unquote(server), own


def prompt_name(server: str, name: str) -> str:
    """The server's part is escaped so that the first `__` is always the divider."""
    return f"{re.sub('_(?=_|$)', '%5F', quote(server, safe=''))}__{name}"


def split_name(name: str) -> tuple[str, str]:
    server, divider, own = name.partition("__")
    if not divider:
        raise MCPError(types.INVALID_PARAMS, "No such prompt. Here, a prompt is named <server>__<prompt>.")
    return unquote(server), own


async def list_all(gate: Gate, scope: Scope, method: str) -> list[Json]:
    key, model, field = LISTS[method]
    rename = prompt_name if field == "name" else resource_uri
    found: dict[str, list[Json]] = {server: [] for server in usable_servers(gate, scope)}

    async def fetch(server: str) -> None:
        try:
            items = (await gate.request(scope, server, method))[key]
        except BridgeError as error:
            log.warning("server left out of a list", server=server, method=method, error=str(error))
            return
        for item in items:
            with suppress(ValidationError):  # One malformed item would fail the list of every server.
                model.model_validate(item, strict=True, by_name=False)
                found[server].append(item | {field: rename(server, item[field])})

    with anyio.move_on_after(LIST_SECONDS):
        async with anyio.create_task_group() as tasks:
            for server in found:
                tasks.start_soon(fetch, server)
    return [item for items in found.values() for item in items]


async def remember_links(bridge: Bridge, scope: Scope, server: str, text: str) -> None:
    """A link in a result keeps its own URI, which scripts pass on to the server's other tools."""
    if '"type":"resource_link"' in text:
        links = {_link_key(found[1]): server.encode() for found in islice(_URI.finditer(text), LINKS)}
        with suppress(StoreError):
            await bridge.store.put(scope.id, links)


async def _locate(bridge: Bridge, scope: Scope, uri: str) -> tuple[str, str]:
    if not uri.startswith(URI_ROOT):
        with suppress(StoreError):
            [server] = await bridge.store.get(scope.id, [_link_key(uri)])
            if server:
                return server.decode(), uri
    return split_uri(uri)


def _link_key(uri: str) -> str:
    return f"link:{digest(uri)}"


def file_link(name: str, size: int, uri: str) -> Json:
    """A link to a file. The file is not embedded, as some clients would put it into the model's context."""
    return {"type": "resource_link", "uri": uri, "name": name, "mimeType": type_of(name), "size": size}


async def _read_file(bridge: Bridge, scope: Scope, uri: str, turn: str, name: str) -> Json:
    try:
        [data] = await bridge.store.get(scope.id, [file_key(turn, name)])
    except StoreError as error:
        raise MCPError(types.INTERNAL_ERROR, str(error)) from None
    if data is None:
        raise MCPError(types.INVALID_PARAMS, "You have no such file. It may have expired.", {"uri": uri})
    return {"contents": [{"uri": uri, "mimeType": type_of(name), "blob": b64encode(data).decode()}]}


async def read_resource(bridge: Bridge, uri: str, context: CallContext) -> Json:
    if file := _FILE.fullmatch(uri):
        return await _read_file(bridge, context.scope, uri, file[1], unquote(file[2]))
    server, own = await _locate(bridge, context.scope, uri)
    answer = await _request(bridge.gate, context, server, "resources/read", {"uri": own}, {"uri": uri})
    return {"contents": _with_our_uris(server, answer.get("contents"))}


async def get_prompt(gate: Gate, name: str, arguments: Json, context: CallContext) -> Json:
    server, own = split_name(name)
    answer = await _request(gate, context, server, "prompts/get", {"name": own, "arguments": arguments})
    return {key: _with_our_uris(server, answer[key]) for key in ("description", "messages") if key in answer}


async def _request(
    gate: Gate, context: CallContext, server: str, method: str, params: Json, about: Json | None = None
) -> Json:
    try:
        return await gate.request(context.scope, server, method, params, ask=context.ask)
    except BridgeError as error:
        raise MCPError(types.INVALID_PARAMS, str(error), about) from None


def _with_our_uris(server: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_with_our_uris(server, item) for item in value]
    if not isinstance(value, dict):
        return value
    inner = {key: _with_our_uris(server, value[key]) for key in ("content", "resource") if key in value}
    own = {"uri": resource_uri(server, value["uri"])} if isinstance(value.get("uri"), str) else {}
    return value | inner | own
