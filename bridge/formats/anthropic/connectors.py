"""Taking over entries of a request's `mcp_servers`, whose tools code could not otherwise call."""

import glob
from collections.abc import Collection

import msgspec

from ...config.models import Server
from ...errors import RequestError
from ...jsonio import Json


class _Filter(msgspec.Struct):
    enabled: bool | None = None
    allowed_tools: list[str] | None = None


class _Entry(msgspec.Struct):
    name: str
    url: str
    authorization_token: str | None = None
    tool_configuration: _Filter | None = None


class _Pinned(msgspec.Struct):
    name: str


class _Toolset(msgspec.Struct):
    mcp_server_name: str
    default_config: _Filter | None = None
    configs: dict[str, _Filter] | None = None
    tools: list[_Pinned] | None = None


def take_over(body: Json, allowed_urls: Collection[str]) -> tuple[dict[str, Server], list[str]]:
    """Remove the allow-listed entries from `body`. Gives them as servers, and the names of the rest."""
    if not body.get("mcp_servers"):
        return {}, []
    tools: list[Json] = body.get("tools") or []
    try:
        entries = msgspec.convert(body["mcp_servers"], list[_Entry])
        toolsets = msgspec.convert([t for t in tools if t.get("type") == "mcp_toolset"], list[_Toolset])
    except msgspec.ValidationError as error:
        raise RequestError(400, f"mcp_servers or an mcp_toolset is malformed: {error}") from None
    by_server = {toolset.mcp_server_name: toolset for toolset in toolsets}
    taken = {e.name: _server(e, by_server.get(e.name)) for e in entries if e.url in allowed_urls}
    if taken:
        body["tools"] = [tool for tool in tools if tool.get("mcp_server_name") not in taken]
        body["mcp_servers"] = [entry for entry in body["mcp_servers"] if entry["name"] not in taken]
        if not body["mcp_servers"]:
            del body["mcp_servers"]
    return taken, [entry.name for entry in entries if entry.name not in taken]


def _server(entry: _Entry, toolset: _Toolset | None) -> Server:
    """Each of the request's filters can only narrow what the others let through."""
    allowed: list[set[str]] = []
    refused: set[str] = set()
    if old := entry.tool_configuration:
        if old.enabled is False:
            allowed.append(set())
        if old.allowed_tools is not None:
            allowed.append(set(old.allowed_tools))
    if toolset:
        switches = {name: config.enabled for name, config in (toolset.configs or {}).items()}
        refused = {name for name, enabled in switches.items() if enabled is False}
        if toolset.default_config and toolset.default_config.enabled is False:
            allowed.append({name for name, enabled in switches.items() if enabled})
        if toolset.tools is not None:
            allowed.append({tool.name for tool in toolset.tools})
    return Server(
        url=entry.url,
        headers={"Authorization": f"Bearer {entry.authorization_token}"} if entry.authorization_token else {},
        include_tools=sorted(map(glob.escape, set.intersection(*allowed))) if allowed else None,
        exclude_tools=sorted(map(glob.escape, refused)),
    )
