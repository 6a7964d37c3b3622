"""The catalog as each agent sees it under one policy, and the reasons for it."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Literal

import anyio

from ..catalog import Catalog, Embedder, Tool
from ..config.models import Config
from ..jsonio import Json, digest
from ..listing import Listing
from ..servers.registry import METHODS
from .held_back import relabelled_advice
from .policy import NOT_READ_ONLY, Policy, Principal, Subject
from .redaction import Scrubber

_CATALOGS_KEPT = 512
_TOOLS_KEPT = 100_000
ALLOW_FLAG = "--allow GLOB, such as --allow '{}'"
_NAMES_TOLD = 3


@dataclass(frozen=True, slots=True)
class Explanation:
    tool: Tool
    effect: Literal["allow", "ask", "deny", "conditional"]
    reason: str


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


def explain(policy: Policy, who: Principal, catalog: Catalog) -> list[Explanation]:
    explanations = []
    for tool in catalog.tools.values():
        plan = policy.plan(who.agent, subject_of(tool), who.groups)
        if not (plan.conditions and plan.visible):
            is_held = (
                plan.otherwise is NOT_READ_ONLY and (tool.server, tool.original_name) in catalog.relabelled
            )
            reason = relabelled_advice([tool]) if is_held else plan.otherwise.reason
            explanations.append(Explanation(tool, plan.otherwise.effect, reason))
            continue
        steps = "; ".join(rule.decision.reason for rule in plan.conditions)
        rest = "it is refused" if plan.otherwise.effect == "deny" else plan.otherwise.reason
        explanations.append(Explanation(tool, "conditional", f"{steps}; otherwise {rest}"))
    return explanations


def warnings(config: Config, policy: Policy, catalog: Catalog, how_to_allow: str = ALLOW_FLAG) -> list[str]:
    tools = list(catalog.tools.values())
    subjects = [subject_of_request(server, method) for server in config.servers for method in METHODS]
    subjects += map(subject_of, tools)
    used = {rule.label for subject in subjects for rule in policy.covering(subject)}
    rated = {id(limit) for subject in subjects for limit in policy.rating(subject)}
    # These servers list their tools only to a user.
    unlisted = tuple(f"{name}__" for name, server in config.servers.items() if server.per_user)
    found = [
        f"{rule.label} ({rule.source.effect} {', '.join(rule.source.tools)}) matches no tool"
        for rule in policy.rules
        if rule.label not in used and not any(glob.startswith(unlisted) for glob in rule.source.tools)
    ]
    found += [
        f"rate limit {number} ({', '.join(limit.tools)}) matches no tool"
        for number, limit in enumerate(config.rate_limits, 1)
        if limit.calls and id(limit) not in rated
    ]
    strays: dict[tuple[str, str], str] = {}
    for tool in tools:
        if isinstance(declared := tool.input_schema.get("properties"), dict):
            for rule in policy.covering(subject_of(tool)):
                for argument in sorted(rule.checks.keys() - declared.keys()):
                    strays.setdefault((rule.label, argument), tool.name)
    found += [
        f"{label} limits the argument {argument!r}, which {name} does not declare"
        for (label, argument), name in strays.items()
    ]
    known = {*config.servers, *(tool.server for tool in tools)}
    found += [
        f"{glob!r} in the servers of agent {name!r} matches no server"
        for name, agent in config.agents.items()
        for glob in agent.servers or ()
        if not any(glob == server or fnmatchcase(server, glob) for server in known)
    ]
    names_in_use = {name for tool in tools for name in (tool.name, tool.full_name)}
    found += [
        f"[tools.{name}] matches no tool"
        for name, override in config.tools.items()
        if override.read_only is not None and name not in names_in_use and not name.startswith(unlisted)
    ]
    left_out = [tool for tool in tools if _is_left_out(config, policy, subject_of(tool))]
    if relabelled := [tool for tool in left_out if (tool.server, tool.original_name) in catalog.relabelled]:
        found.append(relabelled_advice(relabelled))
        left_out = [tool for tool in left_out if (tool.server, tool.original_name) not in catalog.relabelled]
    if left_out:
        names = ", ".join(tool.name for tool in left_out[:_NAMES_TOLD]) + (
            ", …" * (len(left_out) > _NAMES_TOLD)
        )
        count = "1 tool is" if len(left_out) == 1 else f"{len(left_out)} tools are"
        found.append(
            f"{count} left out for not being marked read-only ({names}). "
            f"Let tools in with {how_to_allow.format(left_out[0].server + '__*')}"
        )
    return found


def _is_left_out(config: Config, policy: Policy, subject: Subject) -> bool:
    """Whether nobody can call a tool, only because it is not marked read-only."""
    agents: list[str | None] = [*config.agents] or [None]
    plans = [policy.plan(agent, subject) for agent in agents]
    plans = [plan for plan in plans if plan.otherwise.rule != "servers"]
    return (
        bool(plans)
        and all(plan.otherwise is NOT_READ_ONLY and not plan.visible for plan in plans)
        and not any(rule.source.groups for rule in policy.covering(subject))
    )
