"""JSON in and out. msgspec keeps integers of any size and refuses NaN and lone surrogates."""

import re
from hashlib import sha256
from typing import Any

import msgspec

Json = dict[str, Any]

loads = msgspec.json.Decoder().decode
dumps = msgspec.json.Encoder().encode
dumps_lines = msgspec.json.Encoder().encode_lines
canonical = msgspec.json.Encoder(order="sorted").encode
# What follows `data:` on each line of server-sent events.
data_lines = re.compile(rb"^data:(.*)", re.MULTILINE).findall

# What `loads` raises on bytes that are not JSON, or are nested too deeply to read.
BAD_JSON = (msgspec.DecodeError, UnicodeError, RecursionError)

# Parsed, an item can take 100 bytes where its text took one. Ordinary JSON has one in about 16 bytes.
MOST_ITEMS = 3_000_000
TOO_MANY_ITEMS = f"more than {MOST_ITEMS:,} JSON keys and values"
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"{[,:'))
_CHUNK_BYTES = 2**18
_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b.{6})" % (_HIGH, _LOW, _LOW, _HIGH))


def why_unreadable(data: bytes | str, error: Exception) -> str:
    """Why `loads` refused `data`. Its own words for a lone surrogate may be that the input is truncated."""
    data = data.encode(errors="replace") if isinstance(data, str) else data
    if lone := _LONE_SURROGATE.search(data.replace(b"\\\\", b"__")):
        return (
            f"{lone[0].decode()} at byte {lone.start()} is a lone surrogate, "
            "as when text is cut in the middle of an emoji"
        )
    return str(error)


def has_too_many_items(data: bytes | bytearray | str) -> bool:
    """Whether JSON has too many keys and values to be parsed in bounded memory."""
    if len(data) <= MOST_ITEMS:
        return False
    data = data.encode(errors="replace") if isinstance(data, str) else data
    if len(data.translate(None, _NOT_STRUCTURE + b'"')) <= MOST_ITEMS:
        return False
    # With the escapes gone, every quote opens or closes a string.
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    items = in_string = 0
    for start in range(0, len(marks), _CHUNK_BYTES):
        pieces = marks[start : start + _CHUNK_BYTES].split(b'"')
        items += sum(map(len, pieces[in_string::2]))
        if items > MOST_ITEMS:
            return True
        in_string ^= (len(pieces) - 1) % 2
    return False


def encoded(value: object) -> msgspec.Raw:
    """A value as JSON that `dumps` copies into a larger one as it is."""
    return msgspec.Raw(dumps(value))


def digest(*values: object) -> str:
    """A 128-bit name for JSON values, whatever the order of their keys."""
    return sha256(canonical(values)).hexdigest()[:32]


def estimate_tokens(value: object) -> int:
    """A rough count, at four bytes a token. Anthropic's tokenizer is not public."""
    return -(-len(value.encode() if isinstance(value, str) else dumps(value)) // 4)
