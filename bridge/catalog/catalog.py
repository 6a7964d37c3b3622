"""All the tools on offer, and one agent's view of them."""

import copy
import re
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import TYPE_CHECKING

import structlog

from ..config.models import ALWAYS_ASKS
from ..jsonio import Json
from ..listing import Listing, is_marked_read_only
from .duplicates import Duplicates
from .names import Origin, assign
from .overview import held_back_overview, overview
from .schema.traverse import mapping
from .search.embeddings import Embedder
from .search.index import CANDIDATES, Index
from .search.matches import NO_GROUP, Group, Matches, group_named, without_server_prefix
from .search.prefetch import affordable, choose, companions
from .shorten import tidy
from .tool import Tool

if TYPE_CHECKING:
    from ..config.models import ToolOverride

log = structlog.get_logger()

CLIENT = "client"
NAME = re.compile(r"[\w-]+(?:[./][\w-]+)*")
# Matches text that looks like an identifier and not a plain word.
IDENTIFIER = re.compile(r"[-_./A-Z](?:(?<=[-_])|(?<=[./])[\w-]|(?<=[a-z][A-Z]))")
SEPARATORS = re.compile(r"[_./-]+")
MAX_QUERY_CHARS = 4000
# How many tools a search loads, unless it names more.
LOADED, MAX_NAMED = 5, 20
# A hit that scores below this share of the best one is dropped. Asking for more than five lowers the bar.
WEAK = 0.45
# A catalog of up to this many tokens is offered whole, since one search would cost more than that.
TINY_TOKENS = 1200
MAX_INSTRUCTIONS = 1200


class _LazyIndex:
    """Built at the first search, once, and shared by all views of a catalog."""

    def __init__(
        self, tools: Sequence[Tool], embedder: Embedder | None, base: "_LazyIndex | None" = None
    ) -> None:
        self.built: tuple[Index, dict[str, tuple[Tool, ...]]] | None = None
        self.embedder = embedder
        self._tools = tools
        self._base = base
        self._lock = threading.Lock()

    def get(self) -> tuple[Index, dict[str, tuple[Tool, ...]]]:
        """The index, and the tools by each name that they go by."""
        with self._lock:
            if self.built is None:
                base, by_name = self._base.get() if self._base else (None, {})
                added: dict[str, list[Tool]] = {}
                for tool in self._tools:
                    short = tool.original_name.rpartition("__")[2]
                    names = {
                        tool.name,
                        tool.full_name,
                        tool.original_name,
                        short,
                        f"{tool.server}__{tool.original_name}",
                    }
                    for name in set(map(_spelling, names)):
                        added.setdefault(name, []).append(tool)
                by_name = by_name | {name: (*by_name.get(name, ()), *tools) for name, tools in added.items()}
                self.built = Index(self._tools, self.embedder, base), by_name
            return self.built


class Catalog:
    def __init__(
        self,
        listings: Sequence[Listing],
        overrides: "Mapping[str, ToolOverride]" = MappingProxyType({}),
        max_tools: int = 20_000,
        embedder: Embedder | None = None,
    ) -> None:
        self._overrides = overrides
        # The tools that only the default policy keeps out of this view. The gate sets it.
        self.held_back: Catalog | None = None
        # The tools for which the policy may ask a person.
        self.may_ask: frozenset[str] = frozenset()
        self.relabelled = {(listing.server, name) for listing in listings for name in listing.relabelled}
        self._instructions = {listing.server: listing.instructions for listing in listings}
        self._all = self._named(_within(max_tools, _listed(listings)))
        self._index = _LazyIndex(list(self._all.values()), embedder)
        self._show(self._all)

    def _named(self, tools: dict[Origin, Tool], taken: Collection[str] = ()) -> dict[str, Tool]:
        """The tools by their exposed names, in name order."""
        names = assign({origin: tool.full_name for origin, tool in tools.items()}, taken)
        named = {}
        for name, origin in sorted(zip(names.values(), names, strict=True)):
            tool = tools[origin]
            if name != tool.name:
                tool = replace(tool, name=name)
            if override := self._overrides.get(name) or self._overrides.get(tool.full_name):
                tool = replace(tool, direct=override.direct, returns=override.returns)
                if override.read_only is not None:
                    tool = replace(tool, read_only=override.read_only)
            named[name] = tool
        return named

    def _show(self, tools: dict[str, Tool]) -> None:
        self.tools: Mapping[str, Tool] = MappingProxyType(tools)
        self._families: dict[str, list[Tool]] = {}
        for tool in tools.values():
            self._families.setdefault(tool.family, []).append(tool)
        self._classic_tokens: dict[str, int] | None = None
        self._duplicates: Duplicates | None = None
        self._overview: str | None = None
        self._with_held_back: Catalog | None = None
        self._advice: dict[str, str | None] = {}

    def only(self, predicate: Callable[[Tool], bool]) -> "Catalog":
        """A view with just these tools, under the same names."""
        view = copy.copy(self)
        view._show({name: tool for name, tool in self.tools.items() if predicate(tool)})
        return view

    def duplicates(self, client_tools: Sequence[Json]) -> dict[str, str]:
        """Those of our tools that the client has too: its name for each, by ours."""
        if not client_tools:
            return {}
        if self._duplicates is None:
            self._duplicates = Duplicates(self.tools.values())
        return self._duplicates.among(client_tools)

    def adopting(self, client_tools: Sequence[Json]) -> "Catalog":
        """With a client's tools, and without those of ours that it has too.

        The rest of ours keep their names, as the gate knows them by no others.
        """
        doubled = self.duplicates(client_tools)
        ours = {name: tool for name, tool in self.tools.items() if name not in doubled}
        theirs = self._named(_adopted(client_tools), taken=ours)
        both = copy.copy(self)
        both._all = dict(sorted((ours | theirs).items()))
        both._index = _LazyIndex(list(theirs.values()), self._index.embedder, base=self._index)
        both._show(both._all)
        return both

    @property
    def indexed(self) -> bool:
        """Whether a search would be instant: the index is built, and no model has to read the query."""
        return self._index.built is not None and self._index.embedder is None

    def build_index(self) -> None:
        """Build the search index now, and not at the first search. This blocks."""
        self._index.get()

    def finish_index(self) -> None:
        """Block until searches use the embeddings too, which a large catalog gets in the background."""
        if meaning := self._index.get()[0].meaning:
            meaning.embedding.join()

    @property
    def classic_tokens(self) -> dict[str, int]:
        """By server, about what it costs to send every definition."""
        if self._classic_tokens is None:
            self._classic_tokens = {
                server: sum(tool.classic_tokens for tool in tools)
                for server, tools in _by_server(self.tools.values()).items()
            }
        return self._classic_tokens

    @property
    def is_tiny(self) -> bool:
        """Whether it is cheaper to offer every tool than to have them searched."""
        return len(self.tools) <= 20 and sum(self.classic_tokens.values()) <= TINY_TOKENS

    def search(self, query: str, limit: int = LOADED) -> list[Tool]:
        """The tools that the query names, then those that match it well."""
        query, limit = _excerpt(query), max(limit, 0)
        if (group := self._group(query)).is_listing:
            return group.tools[:limit]
        return self._ranked(query, limit, WEAK * LOADED / max(limit, LOADED))[0][:limit]

    def find(self, query: str) -> Matches:
        """A model's search: the tools to load, and the others that it should hear of."""
        matches = self._find(query)
        if not self.held_back:
            return matches
        # Rank the held-back tools together with the visible ones, so that only real matches are named.
        if self._with_held_back is None:
            both = copy.copy(self)
            both._show({**self.tools, **self.held_back.tools})
            self._with_held_back = both
        wider = self._with_held_back._find(query)
        found = [*wider.best, *(wider.others if wider.is_group else ())]
        held_back = tuple(tool for tool in found if tool.name not in self.tools)
        return matches._replace(held_back=held_back, unknown=wider.unknown)

    def _find(self, query: str) -> Matches:
        query = _excerpt(query)
        if (group := self._group(query)).is_listing:
            return Matches(group.tools, []) if len(group.tools) <= LOADED else Matches([], group.tools, True)
        ranked, names_given = self._ranked(query, CANDIDATES, WEAK)
        found = list({tool.name: tool for tool in [*ranked, *group.tools]}.values())
        count = max(LOADED, min(names_given, MAX_NAMED))
        unknown = self._unknown_names(query) if names_given else ()
        return Matches(found[:count], found[count:], is_group=bool(group.tools), unknown=unknown)

    def _unknown_names(self, query: str) -> tuple[str, ...]:
        """Those that no tool has, if the query is only a list of names."""
        parts = NAME.findall(query.removeprefix("select:"))
        if not all(map(IDENTIFIER.search, parts)):
            return ()
        return tuple(part for part in parts if not self._called(part))[:MAX_NAMED]

    def _group(self, query: str) -> Group:
        return group_named(query, self.tools.values()) if query.strip() not in self.tools else NO_GROUP

    def _ranked(self, query: str, limit: int, share: float) -> tuple[list[Tool], int]:
        """The named tools and the matches, best first, and how many names the query holds."""
        query = without_server_prefix(query)
        named, names_given, only_names = self._named_in(query)
        # The whole query may be a name too: one plain word, or a name with spaces in it.
        named = self._called(query.strip()) + named
        # The parts of a name would crowd out the matches for the words beside it.
        rest = (
            NAME.sub(lambda part: "" if self._is_name(part[0]) else part[0], query) if names_given else query
        )
        index = self._index.get()[0]
        hits = [] if only_names else index.rank(index.read(rest), self.tools, limit, share)
        found = [*named, *(hit.tool for hit in hits)]
        return list({tool.name: tool for tool in found}.values()), names_given

    def prefetch(self, message: str, known: Collection[str] = ()) -> list[Tool]:
        """The tools that a user's message clearly calls for, if any."""
        message = _excerpt(message)
        wanted = choose(message, self._named_in(message)[0], self._index.get()[0], self.tools, known)
        return wanted and affordable([*wanted, *companions(wanted[0], self._families[wanted[0].family])])

    def overview(self) -> str:
        """A line for each server, and the adopted tools by name."""
        if self._overview is None:
            self._overview = f"{overview(self.tools.values())}\n{self.held_back_overview()}".strip()
        return self._overview

    def held_back_overview(self) -> str:
        """What the model is told of held-back tools before any search. Empty if there are none."""
        return (
            held_back_overview(self.held_back.tools.values(), self.tools.values()) if self.held_back else ""
        )

    def instructions(self, server: str) -> str | None:
        """The server's own advice, shortened, and without the lines that name a hidden tool."""
        if server not in self._advice:
            self._advice[server] = self._shortened(server)
        return self._advice[server]

    def _shortened(self, server: str) -> str | None:
        text = self._instructions.get(server)
        if not text or not any(tool.server == server for tool in self.tools.values()):
            return None
        hidden = {
            _spelling(name)
            for tool in self._all.values()
            if tool.server == server and tool.name not in self.tools
            for name in (tool.original_name, tool.name)
        }
        lines = tidy(text, MAX_INSTRUCTIONS * 4).splitlines()
        kept = [line for line in lines if hidden.isdisjoint(map(_spelling, NAME.findall(line)))]
        # A server writes `get-sum`, and a script can call only `server__get_sum`.
        names = {
            t.original_name: t.name
            for t in self.tools.values()
            if t.server == server and IDENTIFIER.search(t.original_name)
        }
        text = tidy("\n".join(kept), MAX_INSTRUCTIONS)
        return NAME.sub(lambda word: names.get(word[0], word[0]), text) or None

    def _called(self, name: str) -> list[Tool]:
        """The visible tools that go by a name, the closest spelling first."""
        if name in self.tools:
            return [self.tools[name]]
        tools = [t for t in self._index.get()[1].get(_spelling(name), ()) if self.tools.get(t.name) is t]
        return sorted(tools, key=lambda tool: name not in (tool.full_name, tool.original_name))

    def _is_name(self, word: str) -> bool:
        return bool(IDENTIFIER.search(word) and self._called(word))

    def _named_in(self, text: str) -> tuple[list[Tool], int, bool]:
        """The tools whose names are in a text, the number of those names, and whether it holds no more."""
        selects = text.startswith("select:")
        if not (selects or IDENTIFIER.search(text)):
            return [], 0, False
        parts = NAME.findall(text.removeprefix("select:"))
        names = (part for part in parts if selects or IDENTIFIER.search(part))
        named = [tools for name in names if (tools := self._called(name))]
        # Every name gets one tool before any gets a second.
        ordered = [tools[0] for tools in named] + [tool for tools in named for tool in tools[1:]]
        return ordered, len(named), len(named) == len(parts) > 0


def _spelling(name: str) -> str:
    return SEPARATORS.sub("_", name).casefold()


def _excerpt(text: str) -> str:
    """The two ends of a long text. In a long message, the request comes before or after what was pasted."""
    half = MAX_QUERY_CHARS // 2
    text = text if len(text) <= MAX_QUERY_CHARS else f"{text[:half]}\n{text[-half:]}"
    return text.encode(errors="replace").decode()


def _text(entry: Json, key: str) -> str:
    value = entry.get(key)
    return value if isinstance(value, str) else ""


def _listed(listings: Sequence[Listing]) -> dict[Origin, Tool]:
    """The servers' tools, under their full names for now. A malformed entry spoils only itself."""
    tools: dict[Origin, Tool] = {}
    for listing in listings:
        for entry in listing.tools:
            if not isinstance(entry, dict) or not (name := _text(entry, "name")):
                log.warning("a tool without a name was left out", server=listing.server)
                continue
            hints = mapping(entry, "annotations")
            tool = Tool(
                name=f"{listing.server}__{name}",
                server=listing.server,
                original_name=name,
                description=_text(entry, "description"),
                input_schema=mapping(entry, "inputSchema"),
                output_schema=mapping(entry, "outputSchema") or None,
                read_only=listing.trust_hints
                and is_marked_read_only(entry)
                and name not in listing.relabelled,
                always_asks=mapping(entry, "_meta").get(ALWAYS_ASKS) is True,
                is_script=name in listing.scripts,
                is_unlabelled="readOnlyHint" not in hints and not hints.get("destructiveHint"),
                title=_text(entry, "title") or _text(hints, "title"),
            )
            tools.setdefault((listing.server, name), tool)
    return tools


def _adopted(client_tools: Sequence[Json]) -> dict[Origin, Tool]:
    return {
        (name,): Tool(
            name, CLIENT, name, _text(entry, "description"), mapping(entry, "input_schema"), adopted=True
        )
        for entry in client_tools
        if (name := _text(entry, "name"))
    }


def _within(limit: int, tools: dict[Origin, Tool]) -> dict[Origin, Tool]:
    """At most `limit` tools. The largest servers lose theirs, so one cannot crowd out the others."""
    if len(tools) <= limit:
        return tools
    servers = _by_server(tools[origin] for origin in sorted(tools))
    ranked = sorted((place, server) for server, listed in servers.items() for place in range(len(listed)))
    cut = Counter(server for _, server in ranked[limit:])
    log.warning("tools over the catalog limit were left out", limit=limit, servers=dict(cut))
    kept = (servers[server][place] for place, server in ranked[:limit])
    return {(tool.server, tool.original_name): tool for tool in kept}


def _by_server(tools: Iterable[Tool]) -> dict[str, list[Tool]]:
    servers: dict[str, list[Tool]] = {}
    for tool in tools:
        servers.setdefault(tool.source, []).append(tool)
    return servers
