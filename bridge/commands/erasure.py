"""Finding and erasing what the store holds of one user.

The store knows an owner only by a digest of the agent, user and key. We compute that digest where the filter
gives all three. Other owners are found through turn logs and saved scripts, which name their agent and user.
"""

from dataclasses import dataclass, field, replace

import msgspec

from ..config import Config
from ..gate import identify
from ..report.turn_log import KIND, read_owned_turns
from ..saved_scripts import stored_scripts
from ..scope import Scope
from ..store.base import pages
from ..store.erasures import announce_erasure
from ..store.factory import existing_store


@dataclass(frozen=True)
class EraseFilter:
    """Each part that is given narrows the choice. With none, it is the anonymous scope."""

    agent: str | None = None
    user: str | None = None
    api_key: str | None = field(default=None, repr=False)
    turn: str | None = None

    @property
    def caller(self) -> str | None:
        """The key is read as a bridge without agents would read it, whatever the config says today."""
        return identify(Config(), {"x-api-key": self.api_key}).scope.caller if self.api_key else None


@dataclass
class Owner:
    scope: str
    agent: str | None
    user: str | None
    turns: int = 0
    erased: int = 0


async def find_owners(config: Config, whose: EraseFilter) -> list[Owner]:
    """The owners that match the filter. Some of them may own nothing."""
    caller = whose.caller
    owners: dict[str, Owner] = {}
    chosen = set()
    async with existing_store(config) as store:
        async for scope, turn in read_owned_turns(store):
            owners.setdefault(scope, Owner(scope, turn.agent, turn.user)).turns += 1
            if turn.id == whose.turn:
                chosen.add(scope)
        async for scope, own in stored_scripts(store):
            owners.setdefault(scope, Owner(scope, own.agent, own.user))
    if whose.turn:
        return [owners[scope] for scope in chosen]

    every_agent = bool(whose.user and not (whose.agent or caller))
    for agent in (None, *config.agents) if every_agent else (whose.agent,):
        for scope in _scopes(agent, whose.user, caller):
            owners.setdefault(scope, Owner(scope, agent, whose.user))

    def matches(owner: Owner) -> bool:
        if whose.agent not in (None, owner.agent) or whose.user not in (None, owner.user):
            return False
        if caller:
            return owner.scope in _scopes(None, owner.user, caller)
        return bool(whose.agent or whose.user) or owner.scope == Scope().id

    return list(filter(matches, owners.values()))


class _AnyLog(msgspec.Struct):
    id: str
    agent: str | None
    user: str | None
    # Only the logs of release 0.1.0 lack it.
    provider: str | None = None


async def find_unattributed(config: Config, whose: EraseFilter) -> list[str]:
    """A turn's id for each scope in which release 0.1.0 may have left this user's data among others'."""
    turns: dict[str, str] = {}
    own_scope = whose.api_key and Scope(caller=whose.caller).id
    async with existing_store(config) as store:
        async for page in pages(store, KIND, 200):
            for entry in page:
                log = msgspec.json.decode(entry.value, type=_AnyLog)
                is_chosen = entry.owner == own_scope if own_scope else whose.agent in (None, log.agent)
                if is_chosen and not (log.provider or log.user):
                    turns.setdefault(entry.owner, log.id)
    return list(turns.values())


def _scopes(agent: str | None, user: str | None, caller: str | None) -> set[str]:
    """A user's name may have come in a header or in a request's body, and each way has its own scope."""
    return {Scope(agent, user, caller).id, Scope(agent, None, caller, claimed_user=user).id}


async def erase_owners(config: Config, owners: list[Owner]) -> tuple[list[Owner], list[str]]:
    """Also says where copies may be left. Erasing again tries to clear those, even if nothing matches."""
    async with existing_store(config) as store:
        try:
            erased = [replace(owner, erased=await store.erase(owner.scope)) for owner in owners]
        finally:
            await announce_erasure(store, (owner.scope for owner in owners))
        return erased, await store.purge()
