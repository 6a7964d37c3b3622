"""Tells the clients that hold a session when their list of tools has changed."""

from typing import NamedTuple

import anyio
import structlog
from cachetools import LRUCache
from mcp.server.session import ServerSession

from ...catalog import Catalog
from ...errors import BridgeError
from ...jsonio import Json, digest
from ...runtime import Bridge
from ...scope import Scope
from . import tools

log = structlog.get_logger()

# Polling catches every cause of change: a server's own list, a late server, and a reload.
LOOK_SECONDS = 0.5
_SEND_SECONDS = 1


class _Client(NamedTuple):
    session: ServerSession
    scope: Scope
    listed: str


class ListChanges:
    def __init__(self, bridge: Bridge, max_sessions: int) -> None:
        self._bridge = bridge
        self._clients: LRUCache[tuple[str, ...], _Client] = LRUCache(max_sessions)
        # By agent, its catalog of shared servers when its clients' lists were known to be current.
        self._catalogs: dict[str | None, Catalog] = {}
        self._has_clients = anyio.Event()

    async def list_for(self, key: tuple[str, ...], session: ServerSession, scope: Scope) -> list[Json]:
        """The client's tools. It is told once when they change, and again after it has listed anew."""
        before = await self._bridge.gate.catalog(Scope(scope.agent))
        listed = await tools.listing(self._bridge, scope)
        self._catalogs.setdefault(scope.agent, before)
        self._clients[key] = _Client(session, scope, digest(listed))
        self._has_clients.set()
        return listed

    async def watch(self) -> None:
        await self._has_clients.wait()
        while True:
            await anyio.sleep(LOOK_SECONDS)
            for agent, known in list(self._catalogs.items()):
                if (catalog := await self._bridge.gate.catalog(Scope(agent))) is not known:
                    self._catalogs[agent] = catalog
                    for key, client in list(self._clients.items()):
                        if client.scope.agent == agent:
                            await self._tell_if_changed(key, client)

    async def _tell_if_changed(self, key: tuple[str, ...], client: _Client) -> None:
        try:
            if digest(await tools.listing(self._bridge, client.scope)) != client.listed:
                self._clients.pop(key, None)
                with anyio.move_on_after(_SEND_SECONDS):
                    await client.session.send_tool_list_changed()
        except BridgeError as error:
            log.warning("a client was not told of changed tools", error=str(error))
