"""Reads and changes the store without a running bridge, for `report`, `files`, `scripts` and `rekey`."""

from contextlib import aclosing

from ..config import Config
from ..errors import BridgeError
from ..jsonio import Json
from ..report import turn_log
from ..saved_scripts import Library, library, stored_scripts
from ..store.base import find_entry
from ..store.factory import existing_store, open_store_or_empty


async def turns_since(config: Config, since: float) -> list[turn_log.TurnLog]:
    turns = []
    async with open_store_or_empty(config) as store, aclosing(turn_log.read_turns(store)) as stored:
        async for turn in stored:
            if turn.started < since:
                break
            turns.append(turn)
    return turns


async def files_of_turn(config: Config, turn_id: str) -> dict[str, bytes]:
    from ..tools.files import file_key  # It loads the sandbox, which the other commands do not need.

    async with existing_store(config) as store:
        if entry := await find_entry(store, turn_log.KIND + turn_id):
            names = [step.result for step in turn_log.decode(entry.value).activity if step.kind == "file"]
            values = await store.get(entry.owner, [file_key(turn_id, name) for name in names])
            found = {name: data for name, data in zip(names, values, strict=True) if data is not None}
            if found:
                return found
    raise BridgeError(f"The store has no files of a turn with the id {turn_id!r}.")


async def saved_scripts(config: Config) -> tuple[list[Json], list[str]]:
    """The operator's scripts and every scope's, and what is wrong with the files that cannot be used."""
    async with open_store_or_empty(config) as store:
        folder = Library(config, store)
        owners = [("operator", None, None, folder.of_operator)]
        owned = [(scope, own.agent, own.user, own.scripts) async for scope, own in stored_scripts(store)]
    rows = [
        {"name": name, "scope": scope, "agent": agent, "user": user}
        | {"description": saved.definition["description"], "source": saved.source}
        for scope, agent, user, scripts in (*owners, *owned)
        for name, saved in scripts.items()
    ]
    return rows, folder.faults


async def delete_script(config: Config, scope: str, name: str) -> None:
    if scope == "operator":
        raise BridgeError(f"That script is a file in {config.scripts}. Remove it there.")
    async with existing_store(config) as store:
        await library.delete(store, scope, name)


async def rekey(config: Config) -> tuple[int, list[str]]:
    """Encrypt every entry with the first key. Returns how many changed, and where old copies may be left."""
    if not config.store_keys:
        raise BridgeError("There is no key to encrypt with. Set store_keys or BRIDGE_STORE_KEYS.")
    require_lasting_store(config)
    async with existing_store(config) as store:
        return await store.rekey(config.store_keys), await store.purge()


def require_lasting_store(config: Config) -> None:
    if config.store_is_in_memory:
        raise BridgeError("A memory:// store is inside the running bridge, and ends with it.")
