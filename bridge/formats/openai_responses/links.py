"""Replies that the API has stored, which a later request may name in place of sending them.

The client knows a reply by the id of its first round, and only the last round's id leads to all of it. A link
maps one to the other. It also has enough of the request to give the loop the conversation's whole history.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from ...jsonio import Json, dumps, loads
from ...store.base import Store

# A chain is read in runs of this many links.
_RUN = 32


class Link(msgspec.Struct, omit_defaults=True):
    """This struct is in the store: add fields only with defaults."""

    id: str
    # The ids of its rounds, and a digest of the request that they answered.
    rounds: list[str]
    origin: str
    # The client's new messages, with digests in place of the user's words, and the reply's items.
    messages: list[Json]
    output: list[Json]
    # The results of hidden calls in the last round, which go upstream with the client's own.
    held: list[Json] = []
    # `earlier` has the ids of the latest links before this one. The first of those names the run before that.
    # `root` is the response or conversation that the chain started from, and `lead` its system messages.
    earlier: list[str] = []
    root: str | None = None
    lead: list[Json] = []
    # Where the client's version of the response differs from the last round's, and the tools that we added.
    fields: Json = {}
    our_tools: list[str] = []
    # In a chain's first link: the ids of the cut results in the history that its request brought.
    cuts: list[str] = []


def latest_run(chain: Sequence[Link]) -> list[str]:
    """The next link's `earlier`: only the current run's ids, so that a chain's size stays linear."""
    return [link.id for link in chain[-((len(chain) - 1) % _RUN + 1) :]]


_decode = msgspec.json.Decoder(Link).decode


@dataclass(slots=True)
class Links:
    store: Store
    owner: str
    # The owner for a request that names no end user, as one to retrieve a response never does.
    unclaimed_owner: str

    async def find(self, response_id: str) -> Link | None:
        """The link for a response id.

        If it belongs to a claimed user, `self.owner` becomes that user's scope.
        """
        [data] = await self.store.get(self.owner, [f"response:{response_id}"])
        if data is None:
            [owner] = await self.store.get(self.unclaimed_owner, [f"response-owner:{response_id}"])
            if owner:
                self.owner = owner.decode()
                [data] = await self.store.get(self.owner, [f"response:{response_id}"])
        return _decode(data) if data else None

    async def chain(self, response_id: str | None, conversation: str | None) -> list[Link]:
        """The links up to that response, or up to the conversation's latest. Lost ones are left out."""
        if conversation:
            [latest] = await self.store.get(self.owner, [f"conversation:{conversation}"])
            response_id = latest.decode() if latest else None
        last = await self.find(response_id) if response_id else None
        runs = [[last]] if last else []
        seen = {response_id}
        # A server that repeats its ids can make a chain lead back to itself.
        while runs and (run := await self._all([id for id in runs[-1][0].earlier if id not in seen])):
            runs.append(run)
            seen.update(link.id for link in run)
        return [link for run in reversed(runs) for link in run]

    async def items(self, ids: Sequence[str]) -> dict[str, Json]:
        """The items with these ids that were in the bridge's own replies."""
        found = await self.store.get(self.owner, [f"item:{each}" for each in ids]) if ids else []
        links = await self._all(list({each.decode() for each in found if each}))
        return {item["id"]: item for link in links for item in link.output if item.get("id")}

    async def save(self, owner: str, link: Link, conversation: str | None) -> None:
        names = [f"item:{item['id']}" for item in link.output if item.get("id")]
        names += [f"conversation:{conversation}"] if conversation else []
        entries = {f"response:{link.id}": dumps(link), **dict.fromkeys(names, link.id.encode())}
        await self.store.put(owner, entries)
        if owner != self.unclaimed_owner:
            await self.store.put(self.unclaimed_owner, {f"response-owner:{link.id}": owner.encode()})

    async def answered(self, conversation: str, latest: str) -> set[str]:
        """The calls whose results the conversation has got since its `latest` link, from failed turns."""
        [ids] = await self.store.get(self.owner, [f"answered:{conversation}:{latest}"])
        return set(loads(ids)) if ids else set()

    async def save_answered(self, conversation: str, latest: str, ids: set[str]) -> None:
        await self.store.put(self.owner, {f"answered:{conversation}:{latest}": dumps(ids)})

    async def delete(self, link: Link) -> None:
        await self._remove(f"response:{link.id}")

    async def leave(self, conversation: str) -> None:
        """Forget a conversation's latest link, because it has gone on without the bridge."""
        await self._remove(f"conversation:{conversation}")

    async def _all(self, ids: Sequence[str]) -> list[Link]:
        found = await self.store.get(self.owner, [f"response:{each}" for each in ids]) if ids else []
        return [_decode(data) for data in found if data]

    async def _remove(self, key: str) -> None:
        [old] = await self.store.get(self.owner, [key])
        await self.store.swap(self.owner, key, old, None)
