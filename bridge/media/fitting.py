"""Chooses what the model sees of a result's files, and tells it how to see the rest.

`read_result` shows one file of a result under the id `ID#FILE`, and one part of it under `ID#FILE.PART`.
"""

import base64
import re
from dataclasses import replace
from functools import cache
from math import ceil
from typing import NamedTuple

import anyio

from .. import prompts
from ..jsonio import Json
from ..result import Result, media_type
from .view import Unviewable, View

# A request may have 100 images and 32 MB, and one result must leave room for others.
MAX_FILES = 20
MAX_CHARS = 16_000_000
# How much of a text file is one part.
TEXT_CHARS = 10_000
_PLACE = re.compile(r"(.*)#([1-9]\d{0,5})(?:\.([1-9]\d{0,5}))?")


class Place(NamedTuple):
    """Which file of a result, and which part of it, counted from 1."""

    file: int
    part: int | None


def split_id(id: str) -> tuple[str, Place | None]:
    if found := _PLACE.fullmatch(id):
        return found[1], Place(int(found[2]), int(found[3]) if found[3] else None)
    return id, None


async def fit(result: Result, read_tool: str, place: Place | None = None) -> Result:
    """The result with files that the API takes, and a note on each change. The caller stores the original."""
    if not (result.media or place):
        return result
    return await anyio.to_thread.run_sync(_fit, result, read_tool, place, limiter=_limiter())


@cache
def _limiter() -> anyio.CapacityLimiter:
    """Limits how many files are converted at once. A decoded image can take 250 MB."""
    return anyio.CapacityLimiter(2)


def _fit(result: Result, read_tool: str, place: Place | None) -> Result:
    id, count = result.id, len(result.media)
    shown: list[Json] = []
    notes, room = [], MAX_CHARS
    for number in [place.file] if place else range(1, count + 1):
        block = result.media[number - 1]
        subject = f"File {number} ({media_type(block)})"
        try:
            fitted, view = _fitted(block, place.part if place else None)
        except Unviewable as error:
            notes.append(f"{subject} is not shown: {error}.")
            continue
        room -= len(content_of(fitted))
        if shown and (room < 0 or len(shown) == MAX_FILES):
            notes.append(prompts.files_not_shown(number, count, read_tool, id))
            break
        shown.append(fitted)
        if view is None:
            notes.append(prompts.file_may_not_show(subject, read_tool, f"{id}#{number}"))
        elif view.change:
            notes.append(prompts.file_changed(subject, view.change, read_tool, f"{id}#{number}", view.parts))
    return replace(result, media=tuple(shown)).noting("\n".join(notes))


def content_of(block: Json) -> str:
    """A file's base64, or a text file's text."""
    file = block.get("resource", block)
    return str(file.get("data") or file.get("blob") or file.get("text") or "")


def _fitted(block: Json, part: int | None) -> tuple[Json, View | None]:
    """An image or a PDF is known by its bytes, as servers mislabel them. Other binary files pass."""
    from . import images, pdfs

    if isinstance(text := block.get("resource", {}).get("text"), str):
        parts = ceil(len(text) / TEXT_CHARS)
        start = (part - 1) * TEXT_CHARS if part and part <= parts else 0
        piece = text[start : start + TEXT_CHARS]
        change = f"characters {start + 1:,} to {start + len(piece):,} of {len(text):,}" * (parts > 1)
        return block | {"resource": block["resource"] | {"text": piece}}, View(
            "text/plain", b"", change, parts
        )
    is_claimed = block["type"] == "image" or media_type(block).lower().startswith(
        ("image/", "application/pdf")
    )
    try:
        # Some servers send a data URL.
        data = base64.b64decode(content_of(block).rpartition(",")[2] + "==", altchars="-_")
        view = (pdfs if data.lstrip().startswith(b"%PDF-") else images).view(data, part)
    except Unviewable:
        raise
    except Exception:  # Both libraries raise errors of every kind on a damaged file.
        if is_claimed:
            raise Unviewable("it is damaged, too large, or of a format that cannot be read") from None
        return block, None
    encoded = base64.b64encode(view.data).decode()
    if view.media_type.startswith("image/"):
        return {"type": "image", "mimeType": view.media_type, "data": encoded}, view
    uri = block.get("resource", {}).get("uri", "about:blank")
    return {"type": "resource", "resource": {"uri": uri, "mimeType": view.media_type, "blob": encoded}}, view
