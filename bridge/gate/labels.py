"""Remembers which tools a server has listed as writes, so that relabelling one read-only does not allow it.

The record is kept under the server's name, with a part for each of its recent configs. A new config starts
from the latest part, since an upgrade changes the server's arguments and must not clear the record.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import is_

import msgspec
import structlog
from cachetools import LRUCache

from ..catalog.names import identifier
from ..config.globs import matches
from ..config.models import Server
from ..errors import StoreError
from ..jsonio import BAD_JSON, Json, digest, dumps
from ..listing import Listing, is_marked_read_only
from ..servers.listing_cache import fingerprint
from ..store.base import FOR_GOOD, SHARED, Store

log = structlog.get_logger()

_CONFIGS_KEPT = 8
_LISTINGS_KEPT = 4096


class _Part(msgspec.Struct):
    # Digests of their names, as a per-user server's names can be private, and of their definitions.
    writes: set[str] = set()
    # The names of the writes that the server now marks read-only.
    relabelled: set[str] = set()


# The parts, by a digest of the server's config. The latest comes last.
_Record = dict[str, _Part]
_decode = msgspec.json.Decoder(_Record).decode


@dataclass(frozen=True, slots=True)
class _Checked:
    # Held so that its id, which is the key, is not reused.
    source: Listing
    listing: Listing
    is_saved: bool


class Labels:
    def __init__(self, store: Store) -> None:
        self._store = store
        # The last record of each server, for while the store is down.
        self._records: dict[str, _Record] = {}
        self._checked: LRUCache[int, _Checked] = LRUCache(_LISTINGS_KEPT)
        # The last listings that needed no check, with the result. Most requests bring the same ones.
        self._settled: tuple[Sequence[Listing], list[Listing]] = (), []

    async def check(self, listings: Sequence[Listing], servers: Mapping[str, Server]) -> list[Listing]:
        """The listings, with the tools that these servers have relabelled named in them."""
        before, result = self._settled
        if len(listings) == len(before) and all(map(is_, listings, before)):
            return result
        result, is_settled = [], True
        for listing in listings:
            known = self._checked.get(id(listing))
            if known and known.is_saved and not known.listing.relabelled:
                result.append(known.listing)
            else:
                server, is_settled = servers.get(listing.server), False
                result.append(await self._check(listing, server, known) if server else listing)
        if is_settled:
            self._settled = listings, result
        return result

    async def accept(self, server: str, globs: Sequence[str]) -> list[str]:
        """Trust the new labels of a server's tools that match, and return their names."""
        accepted: set[str] = set()

        def is_chosen(tool: str) -> bool:
            names = (f"{server}__{tool}", identifier(f"{server}__{tool}"))
            return any(matches(name, glob) for glob in globs for name in names)

        def accept_in(part: _Part) -> _Part:
            chosen = set(filter(is_chosen, part.relabelled))
            accepted.update(chosen)
            return _Part(part.writes - set(map(digest, chosen)), part.relabelled - chosen)

        await self._update(server, lambda record: {key: accept_in(part) for key, part in record.items()})
        return [f"{server}__{tool}" for tool in sorted(accepted)]

    async def _check(self, listing: Listing, server: Server, known: _Checked | None) -> Listing:
        reads = {tool["name"] for tool in listing.tools if is_marked_read_only(tool)}
        # A listing's writes are recorded once, or an old process would undo what the operator accepts.
        is_new = not (known and known.is_saved)
        writes = {tool["name"] for tool in listing.tools} - reads if is_new else set()

        own, write_digests = fingerprint(server), set(map(digest, writes))
        read_names = {digest(name): name for name in reads}

        defined = (
            {tool["name"]: _definition(tool) for tool in listing.tools if tool.get("description")}
            if is_new
            else {}
        )
        read_definitions = {defined[name] for name in reads & defined.keys()}
        write_digests |= {defined[name] for name in writes & defined.keys()}

        def known_writes(part: _Part) -> set[str]:
            return {read_names[each] for each in part.writes & read_names.keys()}

        def change(record: _Record) -> _Record:
            part = record[own] if own in record else next(reversed(record.values()), _Part())
            # A read that is defined as a write was has been renamed. From now on it is known by its name.
            renamed = {digest(name) for name in reads if defined.get(name) in part.writes}
            part = _Part((part.writes | write_digests | renamed) - read_definitions, part.relabelled - writes)
            part.relabelled |= known_writes(part)
            others = [pair for pair in record.items() if pair[0] != own]
            return dict([*others, (own, part)][-_CONFIGS_KEPT:])

        try:
            await self._update(listing.server, change)
            is_saved = True
        except StoreError:
            self._records[listing.server] = change(self._records.get(listing.server, {}))
            is_saved = not is_new
        relabelled = frozenset(known_writes(self._records[listing.server][own]))
        # Catalogs are cached by a listing's identity. Another call may have checked it meanwhile.
        known = self._checked.get(id(listing))
        before = known.listing if known else listing
        if newly := sorted(relabelled - before.relabelled):
            log.warning(
                "a server now marks as read-only what it listed as writes",
                server=listing.server,
                tools=newly,
                accept_with=f"ptc-bridge tools --accept '{listing.server}__*'",
            )
        checked = before if before.relabelled == relabelled else replace(listing, relabelled=relabelled)
        self._checked[id(listing)] = _Checked(listing, checked, is_saved)
        return checked

    async def _update(self, server: str, change: Callable[[_Record], _Record]) -> None:
        key = f"labels:{digest(server)}"
        while True:
            [stored] = await self._store.get(SHARED, [key])
            old = self._records.get(server, {})
            with suppress(*BAD_JSON):
                old = _decode(stored or b"")
            new = change(old)
            if (stored and new == old) or await self._store.swap(SHARED, key, stored, dumps(new), FOR_GOOD):
                self._records[server] = new
                return


def _definition(tool: Json) -> str:
    return digest(tool["description"], tool.get("inputSchema"))
