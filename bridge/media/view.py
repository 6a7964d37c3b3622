"""What the model is shown of one file."""

from typing import NamedTuple

# An image's limit in every cloud that serves Claude is 5 MiB of base64.
MAX_IMAGE_BYTES = 5 * 1024 * 1024 * 3 // 4
# A whole request may have 32 MB.
MAX_PDF_BYTES = 12_000_000


class View(NamedTuple):
    media_type: str
    data: bytes
    # What was cut or scaled, in words that go on from "It is".
    change: str = ""
    # How many parts show the file at its full size.
    parts: int = 1


class Unviewable(Exception):
    """The message says why, in words that go on from "It is not shown:"."""
