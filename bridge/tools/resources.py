"""Lets scripts list and read the servers' resources. Each request passes the gate, as on the MCP front."""

import anyio

from ..errors import BridgeError
from ..gate import CallContext, Gate
from ..jsonio import Json, dumps
from ..result import Result
from ..scope import Scope

LIST, READ = "list_resources", "read_resource"
NAMES = (LIST, READ)
# A server that takes longer is left out of a list.
LIST_SECONDS = 15


def usable_servers(gate: Gate, scope: Scope) -> list[str]:
    return [
        status.name
        for status in gate.server_status()
        if status.state != "failed" and (status.state != "per-user" or status.name in scope.credentials)
    ]


async def call(gate: Gate, context: CallContext, name: str, arguments: Json) -> Result:
    server, uri = arguments.get("server"), arguments.get("uri")
    try:
        if name == LIST and isinstance(server, str | None):
            return await _list(gate, context, server)
        if name == READ and isinstance(server, str) and isinstance(uri, str):
            return await _read(gate, context, server, uri)
    except BridgeError as error:
        return Result.error(str(error))
    return Result.error(
        f"{LIST} takes an optional string `server`, and {READ} the strings `server` and `uri`."
    )


async def _list(gate: Gate, context: CallContext, only: str | None) -> Result:
    found: dict[str, list[Json]] = {
        server: [] for server in ([only] if only else usable_servers(gate, context.scope))
    }
    failures = dict.fromkeys(found, f"no answer in {LIST_SECONDS} s")

    async def fetch(server: str) -> None:
        try:
            for method, key in (
                ("resources/list", "resources"),
                ("resources/templates/list", "resourceTemplates"),
            ):
                items = (await gate.request(context.scope, server, method))[key]
                found[server] += [item | {"server": server} for item in items if isinstance(item, dict)]
            del failures[server]
        except BridgeError as error:
            failures[server] = str(error)

    with anyio.move_on_after(LIST_SECONDS):
        async with anyio.create_task_group() as tasks:
            for server in found:
                tasks.start_soon(fetch, server)
    if only in failures and not found[only]:
        return Result.error(failures[only])
    note = "\n".join(f"The list may lack resources of {server}: {why}" for server, why in failures.items())
    return Result(dumps([item for items in found.values() for item in items]).decode(), note=note)


async def _read(gate: Gate, context: CallContext, server: str, uri: str) -> Result:
    answer = await gate.request(context.scope, server, "resources/read", {"uri": uri}, ask=context.ask)
    contents = answer.get("contents")
    parts = [part for part in contents if isinstance(part, dict)] if isinstance(contents, list) else []
    texts = [part["text"] for part in parts if isinstance(part.get("text"), str)]
    files = [{"type": "resource", "resource": part} for part in parts if isinstance(part.get("blob"), str)]
    # The gate has scrubbed the text. This also looks inside the files.
    return gate.scrub.for_scope(context.scope).result(Result("\n".join(texts), media=tuple(files)))
