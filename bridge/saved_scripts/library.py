"""Which scripts a caller has. A scope's own are one entry in the store, and last until they are deleted."""

import re
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

import msgspec
import structlog
from cachetools import LRUCache

from .. import prompts
from ..config.models import Config
from ..errors import ConfigError, StoreError
from ..jsonio import BAD_JSON, Json, dumps
from ..listing import Listing
from ..scope import Scope
from ..store.base import FOR_GOOD, Store, pages
from .definition import BadScriptError, definition

log = structlog.get_logger()

SERVER, SAVE = "scripts", "save"
MAX_SCRIPTS = 100
_NAME = re.compile(r"[a-zA-Z][a-zA-Z0-9_]{0,47}")
# The scope's id ends the key, since a scan pages by key alone.
_KIND = "scripts:"
_LISTINGS_KEPT = 1024
_SAVE_TOOL: Json = {
    "name": SAVE,
    "description": prompts.SAVE_SCRIPT,
    "annotations": {"readOnlyHint": False},
    "inputSchema": {
        "type": "object",
        "properties": {"name": {"type": "string"}, "code": {"type": "string"}},
        "required": ["name", "code"],
    },
}


class Saved(msgspec.Struct):
    source: str
    definition: Json


class OwnScripts(msgspec.Struct):
    # For `ptc-bridge scripts` and `erase`, once the scope's turn logs have expired.
    agent: str | None = None
    user: str | None = None
    scripts: dict[str, Saved] = {}


@dataclass(frozen=True, slots=True)
class _Offered:
    listing: Listing
    scripts: dict[str, Saved]


class Library:
    """Raises `ConfigError` if the folder cannot be read. A faulty script is named in `faults`."""

    def __init__(self, config: Config, store: Store) -> None:
        self._store = store
        self.faults: list[str] = []
        self.of_operator = self._read(config.scripts) if config.scripts else {}
        is_named = any(glob.startswith(f"{SERVER}__") for rule in config.rules for glob in rule.tools)
        if config.scripts and SERVER in config.servers:
            raise ConfigError(
                f"scripts: a server is named {SERVER!r} too, and their tools would clash. Rename it."
            )
        self._is_on = bool(config.scripts or is_named) and SERVER not in config.servers
        # By what the store holds, so that scopes with the same scripts, or with none, share a catalog.
        self._offered: LRUCache[bytes | None, _Offered] = LRUCache(_LISTINGS_KEPT)

    def forget(self) -> None:
        """Drop the copies in memory of scopes' own scripts."""
        for stored in list(filter(None, self._offered)):
            del self._offered[stored]

    def serves(self, scope: Scope) -> bool:
        return self._is_on and SERVER not in scope.connectors

    async def listing(self, scope: Scope) -> Listing:
        return (await self._offer(scope)).listing

    async def source(self, scope: Scope, name: str) -> str | None:
        saved = (await self._offer(scope)).scripts.get(name)
        return saved.source if saved else None

    async def save(self, scope: Scope, name: object, source: object) -> str:
        """Gives the words for the model. Raises `BadScriptError` or `StoreError`."""
        if not (isinstance(name, str) and isinstance(source, str)):
            raise BadScriptError("`name` and `code` must be strings")
        name = name.removeprefix(f"{SERVER}__")
        _check_name(name)
        if name in self.of_operator:
            raise BadScriptError(f"the operator has a script named {name}. Choose another name")
        if not source.strip():
            was_there = await delete(self._store, scope.id, name)
            return f"Deleted {SERVER}__{name}." if was_there else f"There was no script named {name}."
        saved = Saved(source, definition(name, source))

        def add(own: OwnScripts) -> None:
            if len(own.scripts.keys() | {name}) > MAX_SCRIPTS:
                raise BadScriptError(f"{MAX_SCRIPTS} scripts are saved already. Delete one first")
            own.agent, own.user, own.scripts[name] = scope.agent, scope.logged_user, saved

        before = await _change(self._store, scope.id, add)
        return prompts.script_saved(f"{SERVER}__{name}", replaces=name in before)

    async def _offer(self, scope: Scope) -> _Offered:
        try:
            [stored] = await self._store.get(scope.id, [_KIND + scope.id])
        except StoreError as error:
            log.warning("going on without the caller's saved scripts", error=str(error))
            stored = None
        if stored not in self._offered:
            scripts = _decode(stored).scripts | self.of_operator
            tools = (_SAVE_TOOL, *(saved.definition for saved in scripts.values()))
            self._offered[stored] = _Offered(Listing(SERVER, tools, scripts=frozenset(scripts)), scripts)
        return self._offered[stored]

    def _read(self, folder: Path) -> dict[str, Saved]:
        try:
            paths = sorted(path for path in folder.expanduser().iterdir() if path.suffix == ".py")
        except OSError as error:
            raise ConfigError(f"scripts: cannot read the folder {folder}: {error.strerror}") from None
        scripts = {}
        for path in (path for path in paths if not path.name.startswith(("_", "."))):
            name = path.stem.replace("-", "_")
            try:
                _check_name(name)
                if name in scripts:
                    raise BadScriptError(f"another file gives the tool {SERVER}__{name}")
                source = decode_source(path.read_bytes())
                scripts[name] = Saved(source, definition(name, source))
            except (BadScriptError, OSError, SyntaxError, UnicodeError) as error:
                self.faults.append(f"the script {path} is left out: {error}")
        return scripts


async def stored_scripts(store: Store) -> AsyncIterator[tuple[str, OwnScripts]]:
    """Every scope's own scripts, with its id."""
    async for page in pages(store, _KIND, 100):
        for entry in page:
            yield entry.owner, _decode(entry.value)


async def delete(store: Store, owner: str, name: str) -> bool:
    return name in await _change(store, owner, lambda own: own.scripts.pop(name, None))


async def _change(store: Store, owner: str, change: Callable[[OwnScripts], object]) -> set[str]:
    """Gives the names that were there before."""
    while True:
        [stored] = await store.get(owner, [_KIND + owner])
        own = _decode(stored)
        before = set(own.scripts)
        change(own)
        if await store.swap(owner, _KIND + owner, stored, dumps(own) if own.scripts else None, FOR_GOOD):
            return before


def _decode(stored: bytes | None) -> OwnScripts:
    try:
        return msgspec.json.decode(stored, type=OwnScripts) if stored else OwnScripts()
    except BAD_JSON:
        log.warning("a caller's saved scripts are damaged, and are left out")
        return OwnScripts()


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name) or name == SAVE:
        raise BadScriptError(
            f"its name must be a letter and up to 47 more letters, digits or underscores, and not `{SAVE}`"
        )
