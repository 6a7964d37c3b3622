"""Results that are too large for the context: cutting them, keeping them, and reading them back."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import anyio
import msgspec

from .. import media
from ..catalog import describe
from ..core.blocks import NOTE_PREFIX
from ..errors import StoreError
from ..jsonio import BAD_JSON, Json, dumps
from ..result import Result
from ..store.base import Store
from .builtin import READ

HEAD_CHARS = 2000


@dataclass(slots=True)
class Results:
    store: Store
    owner: str
    context_chars: int
    # `read_result`, unless the client has a tool of that name.
    read_name: str = READ
    # The tool that must load it first, if any.
    loader: str | None = None

    async def for_script(self, result: Result) -> Result:
        """Whole, and text only."""
        if result.media:
            await self.keep([result])
        return result.as_text(self.read_name)

    async def for_model(self, result: Result) -> Result:
        """With its text cut to fit the context, and its files fitted to the API's rules."""
        shown = await self._cut(result)
        if not result.media:
            return shown
        fitted = await media.fit(result, self.read_name)
        if fitted.note != result.note:
            await self.keep([result])
        return replace(shown, media=fitted.media, note=fitted.note)

    async def _cut(self, result: Result) -> Result:
        """If it is large: its head, its shape and an id."""
        size, room = len(result.text), self.context_chars
        if size <= room:
            return result
        shape = await anyio.to_thread.run_sync(describe, result.text)
        load = f" {self.loader} loads it, with `select:{self.read_name}`." if self.loader else ""
        rest = (
            f'Process it in code with `await {self.read_name}({{"id": "{result.id}"}})`, '
            f"or call {self.read_name} with that id and an offset to read on.{load}"
            if await self.keep([result])
            else "The rest could not be kept, so ask for less."
        )
        head = result.text[: min(HEAD_CHARS, room)]
        return replace(
            result, text=f"{head}\n[Cut at {len(head):,} of {size:,} characters. Shape: {shape}. {rest}]"
        )

    async def keep(self, results: Iterable[Result]) -> bool:
        """Store them under their ids. False if the store failed."""
        try:
            if items := {f"result:{result.id}": dumps(result) for result in results}:
                await self.store.put(self.owner, items)
        except StoreError:
            return False
        return True

    async def read(self, arguments: Json, *, paged: bool) -> Result:
        result_id, offset = arguments.get("id"), arguments.get("offset") or 0
        if not isinstance(result_id, str) or type(offset) is not int or offset < 0:
            return Result.error(f"{self.read_name} takes a string `id`, and a whole number `offset` from 0.")
        result_id, place = media.split_id(result_id)
        try:
            [stored] = await self.store.get(self.owner, [f"result:{result_id}"])
        except StoreError as error:
            return Result.error(str(error))
        if stored is None:
            return Result.error(f"There is no result with id {result_id[:64]!r}. It may have expired.")
        if (result := _intact(stored, result_id)) is None:
            return Result.error(f"The stored result {result_id} is damaged.")
        if place and place.file > len(result.media):
            return Result.error(f"There is no file {place.file}: that result has {len(result.media)}.")
        if place and not paged:
            return Result(media.content_of(result.media[place.file - 1]))
        if place:
            return await self._with_files("", result, place)
        if paged and offset and offset >= len(result.text):
            return Result.error(f"That offset is past the end: it has {len(result.text):,} characters.")
        end = offset + self.context_chars if paged else len(result.text)
        more = (
            f"\n[Of {len(result.text):,} characters. Go on with offset {end}.]"
            if end < len(result.text)
            else ""
        )
        if paged and not offset:
            return await self._with_files(result.text[:end] + more, result)
        return Result(result.text[offset:end] + more, media=() if offset else result.media)

    async def _with_files(self, text: str, whole: Result, place: media.Place | None = None) -> Result:
        fitted = await media.fit(replace(whole, note=""), self.read_name, place)
        note = fitted.note and NOTE_PREFIX + fitted.note
        return Result("\n".join(filter(None, (text, note))), media=fitted.media)


def _intact(stored: bytes, result_id: str) -> Result | None:
    try:
        result = msgspec.json.decode(stored, type=Result)
    except BAD_JSON:
        return None
    return result if result.id == result_id else None
