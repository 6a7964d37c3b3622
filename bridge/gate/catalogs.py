"""The catalog as each agent sees it under one policy."""

from collections import OrderedDict
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace

import anyio

from ..catalog import Catalog, Embedder, Tool
from ..config.models import Config
from ..jsonio import Json, digest
from ..listing import Listing
from .policy import Policy, Principal, Subject
from .redaction import Scrubber

_CATALOGS_KEPT = 512
_TOOLS_KEPT = 100_000


@dataclass(slots=True)
class _Entry:
    # Held so that their ids, which are the key, are not reused.
    listings: Sequence[Listing]
    lock: anyio.Lock = field(default_factory=anyio.Lock)
    whole: Catalog | None = None
    views: dict[Principal, Catalog] = field(default_factory=dict)


def subject_of(tool: Tool) -> Subject:
    return Subject(
        tool.name,
        tool.full_name,
        tool.read_only,
        tool.adopted,
        tool.original_name,
        tool.server,
        tool.always_asks,
        tool.is_script,
    )


def subject_of_request(server: str, method: str) -> Subject:
    return Subject(f"{server}__{method}", f"{server}__{method}", read_only=True, server=server)


def absent_user_servers(config: Config, catalog: Catalog) -> list[str]:
    """The per-user servers that have no tool in this caller's catalog."""
    return [
        name
        for name, server in config.servers.items()
        if server.per_user and not any(tool.server == name for tool in catalog.tools.values())
    ]


class Catalogs:
    """A bounded cache of catalogs. The gate replaces it when the policy or the embedder changes."""

    def __init__(self, config: Config, policy: Policy, scrub: Scrubber, embedder: Embedder | None) -> None:
        self._config = config
        self._policy = policy
        self._scrub = scrub
        self._embedder = embedder
        self._entries: OrderedDict[tuple[object, ...], _Entry] = OrderedDict()

    def forget(self, operator_scripts: Set[str]) -> None:
        """Drop the catalogs that hold a client's tools or a scope's own scripts."""
        for identity, entry in list(self._entries.items()):
            if identity[0] or any(listing.scripts - operator_scripts for listing in entry.listings):
                del self._entries[identity]

    async def whole(self, listings: Sequence[Listing]) -> Catalog:
        """Every tool, hidden ones too."""
        return await self._whole(self._entry(listings, ""), ())

    async def view(
        self, listings: Sequence[Listing], who: Principal, client_tools: Sequence[Json], key: str
    ) -> Catalog:
        entry = self._entry(listings, (key or digest(client_tools)) if client_tools else "")
        if who not in entry.views:
            whole = await self._whole(entry, client_tools)
            async with entry.lock:
                if who not in entry.views:
                    entry.views[who] = await anyio.to_thread.run_sync(self._visible, whole, who)
        return entry.views[who]

    def _visible(self, whole: Catalog, who: Principal) -> Catalog:
        view = whole.only(lambda tool: self._policy.plan(who.agent, subject_of(tool), who.groups).visible)
        held = whole.only(
            lambda tool: self._policy.plan(who.agent, subject_of(tool), who.groups).is_held_back
        )
        view.may_ask = frozenset(
            name
            for name, tool in view.tools.items()
            if self._policy.plan(who.agent, subject_of(tool), who.groups).may_ask
        )
        view.held_back = held if held.tools else None
        # Compute these cached values now, in this thread, and not later on the event loop.
        _ = view.overview(), view.classic_tokens
        return view

    def _entry(self, listings: Sequence[Listing], key: str) -> _Entry:
        identity = (key, *map(id, listings))
        if entry := self._entries.get(identity):
            self._entries.move_to_end(identity)
            return entry
        tools = sum(len(entry.whole.tools) for entry in self._entries.values() if entry.whole is not None)
        while len(self._entries) >= _CATALOGS_KEPT or tools > _TOOLS_KEPT:
            oldest = self._entries.popitem(last=False)[1]
            tools -= 0 if oldest.whole is None else len(oldest.whole.tools)
        return self._entries.setdefault(identity, _Entry(listings))

    async def _whole(self, entry: _Entry, client_tools: Sequence[Json]) -> Catalog:
        if entry.whole is None:
            async with entry.lock:
                if entry.whole is None:
                    entry.whole = await self._build(entry.listings, client_tools)
        return entry.whole

    async def _build(self, listings: Sequence[Listing], client_tools: Sequence[Json]) -> Catalog:
        if client_tools:
            return await anyio.to_thread.run_sync((await self.whole(listings)).adopting, client_tools)
        return await anyio.to_thread.run_sync(
            lambda: Catalog(
                tuple(map(self._scrubbed, listings)),
                self._config.tools,
                max_tools=self._config.limits.catalog_tools,
                embedder=self._embedder,
            )
        )

    def _scrubbed(self, listing: Listing) -> Listing:
        """The listing without secrets. Some servers quote their settings in descriptions and defaults."""
        tools = tuple(
            {**self._scrub.json(tool), "name": tool.get("name")} if self._scrub.finds(tool) else tool
            for tool in listing.tools
        )
        clean = replace(listing, tools=tools, instructions=self._scrub.json(listing.instructions))
        return listing if clean == listing else clean
