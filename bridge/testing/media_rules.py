"""Rules on a request's images and PDFs. Data that is neither passes, so a test can use a placeholder."""

from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO

from ..jsonio import Json
from .blocks import as_blocks, invalid

IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
MAX_IMAGE_CHARS = 5 * 1024 * 1024
MAX_SIDE = 8000
# With more images than this, each may have only the smaller side.
MANY_IMAGES, MANY_IMAGES_SIDE = 20, 2000
MAX_IMAGES = MAX_PAGES = 100


def check_media(body: Json) -> None:
    files = list(_files(body))
    images = [(path, source) for path, kind, source in files if kind == "image"]
    for path, source in images:
        _check_image(f"{path}.image.source.base64", source, is_one_of_many=len(images) > MANY_IMAGES)
    pages = 0
    for path, kind, source in files:
        if (
            kind == "document"
            and (pages := pages + _pages(f"{path}.pdf.source.base64.data", source)) > MAX_PAGES
        ):
            raise invalid(f"A maximum of {MAX_PAGES} PDF pages may be provided.")
    if len(images) > MAX_IMAGES:
        raise invalid(f"Too much media: {pages} document pages + {len(images)} images > {MAX_IMAGES}")


def _files(body: Json) -> Iterator[tuple[str, str, Json]]:
    for number, message in enumerate(body["messages"]):
        for index, block in enumerate(as_blocks(message.get("content"))):
            path = f"messages.{number}.content.{index}"
            parts = as_blocks(block.get("content")) if block["type"] == "tool_result" else []
            inner = [(f"{path}.tool_result.content.{at}", part) for at, part in enumerate(parts)]
            for place, each in [(path, block), *inner]:
                match each:
                    case {"type": "image" | "document" as kind, "source": {"type": "base64", "data": str()}}:
                        yield place, kind, each["source"]


def _decoded(path: str, source: Json) -> BytesIO:
    try:
        return BytesIO(b64decode(source["data"], validate=True))
    except ValueError:
        raise invalid(f"{path}: invalid base64 data") from None


def _check_image(path: str, source: Json, *, is_one_of_many: bool) -> None:
    from PIL import Image

    if (media_type := source.get("media_type")) not in IMAGE_TYPES:
        raise invalid(f"{path}.media_type: Input should be one of {', '.join(IMAGE_TYPES)}")
    if not (size := len(source["data"])):
        raise invalid(f"{path}: image cannot be empty")
    if size > MAX_IMAGE_CHARS:
        raise invalid(f"{path}: image exceeds 5 MB maximum: {size} bytes > {MAX_IMAGE_CHARS} bytes")
    with suppress(OSError), Image.open(_decoded(path, source)) as image:
        if image.get_format_mimetype() != media_type:
            raise invalid(f"{path}.data: Image does not match the provided media type {media_type}")
        too_large = f"{path}.data: At least one of the image dimensions exceed max allowed size"
        if max(image.size) > MAX_SIDE:
            raise invalid(f"{too_large}: {MAX_SIDE} pixels")
        if is_one_of_many and max(image.size) > MANY_IMAGES_SIDE:
            raise invalid(f"{too_large} for many-image requests: {MANY_IMAGES_SIDE} pixels")


def _pages(path: str, source: Json) -> int:
    from pypdf import PdfReader
    from pypdf.errors import PyPdfError

    if not (data := _decoded(path, source)).getvalue().startswith(b"%PDF-"):
        return 0
    try:
        reader = PdfReader(data)
        if reader.is_encrypted:
            raise invalid(f"{path}: The PDF specified is password protected.")
        return len(reader.pages)
    except PyPdfError:
        raise invalid(f"{path}: The PDF specified was not valid.") from None
