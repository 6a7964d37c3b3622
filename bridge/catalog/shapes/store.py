"""Learns what each tool returns from its results, for each scope apart."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import structlog
from cachetools import LRUCache

from ...errors import StoreError
from ...jsonio import BAD_JSON, Json, digest, dumps, has_too_many_items, loads
from ...result import BESIDE, has_blocks_beside
from ...store.base import Store
from ..search.tokenize import words
from ..tool import Tool
from .infer import CUT, WHOLE_CHARS, Observer, merge, render

log = structlog.get_logger()

PREFIX = "shape:"
# Once this many results in a row have not changed the shape, only one in `RECHECK` is read.
STABLE = 4
RECHECK = 32
MAX_REMEMBERED = 4096
MAX_SHAPE_BYTES = 64_000

# Arguments that say what to read or run: by their name, in lower-case words, and by how their value starts.
SOURCE_NAME = re.compile(
    r"\b(?:path|file(?:name|path)?|url|uri|table|collection|sql|command|cmd|script|expression)s?\b"
    r"|^(?:key|code)$"
)
SOURCE_VALUE = re.compile(
    r"(?:~|\.{0,2}|[a-z]:)[/\\]|\w+://|(?:select|with)\s|query\b[\w ]*[{(]", re.IGNORECASE
)


@dataclass
class _Progress:
    shape: Json = field(default_factory=dict)
    unchanged: int = 0
    # The first character and rough length of the results so far. A result that differs in those is always
    # read.
    outlines: set[tuple[bool, bool, int]] = field(default_factory=set)
    # A digest of the arguments of the last result that was read, and its keys that may be fields.
    asked: str = ""
    candidates: set[str] = field(default_factory=set)

    def observe(self, text: str, arguments: Json) -> Json:
        asked = digest(arguments)
        observer = Observer(arguments, self.candidates if asked != self.asked else ())
        shape = observer.observe(text)
        self.asked, self.candidates = asked, observer.candidates
        return shape


def _names_a_source(arguments: Json) -> bool:
    """Whether the arguments name a file, page or query.

    Such a result's shape says nothing of the next one's.
    """
    return any(
        SOURCE_NAME.search(" ".join(words(name[:100])))
        or (isinstance(value, str) and SOURCE_VALUE.match(value[:100].lstrip()))
        for name, value in arguments.items()
        if value and isinstance(value, str | list)
    )


def _only_blocks_beside(text: str) -> str:
    """Reduce a file's or page's result to its content blocks, the only part with a stable shape."""
    with suppress(*BAD_JSON, KeyError, TypeError):
        if has_blocks_beside(text) and not has_too_many_items(text):
            return dumps({BESIDE: loads(text)[BESIDE], CUT: None}).decode()
    return ""


class Shapes:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._progress: LRUCache[tuple[str, str], _Progress] = LRUCache(MAX_REMEMBERED)

    def forget(self) -> None:
        """Drop what is in memory. The store keeps the shapes."""
        self._progress.clear()

    async def learn(self, scope_id: str, tool: Tool, text: str, arguments: Json) -> None:
        """Take in one successful result. A shape is only a help, so a failure here is only logged."""
        if _names_a_source(arguments):
            text = _only_blocks_beside(text)
        if not text:
            return
        place = (scope_id, PREFIX + tool.full_name)
        progress = self._progress.setdefault(place, _Progress())

        outline = (text.startswith("{"), text.startswith("["), len(text).bit_length())
        progress.unchanged += 1
        if outline in progress.outlines and progress.unchanged > STABLE and progress.unchanged % RECHECK:
            return
        progress.outlines.add(outline)
        try:
            seen = progress.observe(text, arguments)
            merged = merge(progress.shape, seen)
            if merged != progress.shape and len(dumps(merged)) <= MAX_SHAPE_BYTES:
                # Set before the write, so that the other calls of a fan-out find nothing new.
                progress.shape, progress.unchanged = merged, 0
                await self._save(*place, seen, whole=len(text) <= WHOLE_CHARS)
        except Exception as error:
            self._progress.pop(place, None)
            log.warning("result shape not learned", tool=tool.name, error=type(error).__name__)

    async def get(self, scope_id: str, tools: Iterable[Tool]) -> dict[str, str]:
        """The shapes that this scope has learned, by tool name."""
        names = {PREFIX + tool.full_name: tool.name for tool in tools}
        try:
            records = await self._store.get(scope_id, list(names)) if names else []
        except StoreError as error:
            log.warning("result shapes not read", error=str(error))
            return {}
        shapes = {}
        for (key, name), record in zip(names.items(), records, strict=True):
            if record:
                shapes[name] = loads(record)["text"]
            else:
                # It may have expired or been erased, and must then be learned again.
                self._progress.pop((scope_id, key), None)
        return shapes

    async def latest(self, tools: Iterable[Tool]) -> dict[str, str]:
        """Each tool's most recently changed shape in any scope. For the operator only."""
        names = {PREFIX + tool.full_name: tool.name for tool in tools}
        entries = await self._store.scan(PREFIX, limit=100_000)
        records = [(names[entry.key], loads(entry.value)) for entry in entries if entry.key in names]
        return {name: record["text"] for name, record in sorted(records, key=lambda pair: pair[1]["at"])}

    async def _save(self, owner: str, key: str, seen: Json, *, whole: bool) -> None:
        """Merge into the stored shape, which another replica may be changing too."""
        for _ in range(8):
            [old] = await self._store.get(owner, [key])
            record: Json = loads(old) if old else {"shape": {}, "whole": whole}
            # The head of a huge result lacks fields, so it only stands in until a whole one is seen.
            if record["whole"] and not whole:
                return
            shape = merge(record["shape"], seen) if record["whole"] == whole else seen
            if shape == record["shape"] or len(dumps(shape)) > MAX_SHAPE_BYTES:
                return
            new = dumps({"shape": shape, "text": render(shape), "whole": whole, "at": time.time()})
            if await self._store.swap(owner, key, old, new):
                return
        self._progress.pop((owner, key), None)
