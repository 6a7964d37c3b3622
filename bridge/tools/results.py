"""Keeping whole results under their ids, and reading them back."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import msgspec

from .. import media, prompts
from ..core.blocks import NOTE_PREFIX
from ..errors import StoreError
from ..jsonio import BAD_JSON, Json, dumps
from ..result import Result
from ..results import mark
from ..store.base import Store
from .builtin import READ

# A result that the model asks for whole may be this many times `context_chars` long.
_WHOLE_ROOMS = 10


class Results(msgspec.Struct):
    store: Store
    owner: str
    context_chars: int
    # `read_result`, unless the client has a tool of that name.
    read_name: str = READ
    # Finds a result by its id in the client's own history, which outlasts the store's copy.
    find_sent: Callable[[str], Result | None] | None = None

    @property
    def whole_chars(self) -> int:
        return self.context_chars * _WHOLE_ROOMS

    async def for_script(self, result: Result) -> Result:
        """The result as a script gets it: uncut, and as text. One with files is stored for `read_result`."""
        if result.media:
            await self.keep([result])
        return result.as_text(self.read_name)

    async def with_fitted_files(self, result: Result) -> Result:
        """The result with its images and PDFs scaled or split to fit the API's limits."""
        fitted = await media.fit(result, self.read_name)
        if fitted.note != result.note:
            await self.keep([result])
        return replace(result, media=fitted.media, note=fitted.note)

    async def keep(
        self, results: Iterable[Result], source: str | None = None, *, is_file: bool = False
    ) -> bool:
        """Store results under their ids, and return whether that worked.

        `source` is the tool of a cut result, and `is_file` says that it may be a file's text.
        """
        items = {}
        for result in results:
            result_id = result.id
            items[f"result:{result_id}"] = dumps(result)
            if source:
                items[f"source:{result_id}"] = source.encode()
                items[f"kind:{result_id}"] = b"file" if is_file else b"data"
        try:
            if items:
                await self.store.put(self.owner, items)
        except StoreError:
            return False
        return True

    async def take_source(self, result_id: str) -> str | None:
        """The tool that a cut result came from. Each result gives this once, and then None."""
        key = f"source:{result_id}"
        with suppress(StoreError):
            [source] = await self.store.get(self.owner, [key])
            if source and await self.store.swap(self.owner, key, source, None):
                return source.decode()
        return None

    async def is_data(self, result_id: str) -> bool:
        """Whether a cut result is known not to be a file's text."""
        with suppress(StoreError):
            return await self.store.get(self.owner, [f"kind:{result_id}"]) == [b"data"]
        return False

    async def read(self, arguments: Json, *, paged: bool) -> Result:
        result_id, offset = arguments.get("id"), arguments.get("offset") or 0
        if not isinstance(result_id, str) or type(offset) is not int or offset < 0:
            return Result.error(f"{self.read_name} takes a string `id`, and a whole number `offset` from 0.")
        result_id, place = media.split_id(result_id)
        try:
            result = await self._load(result_id)
        except (StoreError, LookupError) as error:
            if (sent := self.find_sent(result_id) if self.find_sent else None) is None:
                return Result.error(str(error))
            result = sent
        if place and place.file > len(result.media):
            return Result.error(f"There is no file {place.file}: that result has {len(result.media)}.")
        if place and not paged:
            return Result(media.content_of(result.media[place.file - 1]))
        if place:
            return await self._with_files("", result, place)
        if paged and offset and offset >= len(result.text):
            return Result.error(f"That offset is past the end: it has {len(result.text):,} characters.")
        page = self.whole_chars if arguments.get("offset") is None else self.context_chars
        end = offset + page if paged else len(result.text)
        more = f"\n{mark(prompts.next_page(len(result.text), end))}" if end < len(result.text) else ""
        if paged and not offset:
            return await self._with_files(result.text[:end] + more, result)
        return Result(result.text[offset:end] + more, media=() if offset else result.media)

    async def _load(self, result_id: str) -> Result:
        [stored] = await self.store.get(self.owner, [f"result:{result_id}"])
        if stored is None:
            raise LookupError(f"There is no result with id {result_id[:64]!r}. It may have expired.")
        if (result := _intact(stored, result_id)) is None:
            raise LookupError(f"The stored result {result_id} is damaged.")
        return result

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
