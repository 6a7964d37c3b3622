"""The names and sizes of a script's files."""

from collections.abc import Mapping

NAME_BYTES = 255
MOST_OUTPUTS = 100


def file_name(title: str) -> str:
    """A name that is safe as one part of a path."""
    name = "".join(char if char.isprintable() and char not in "/\\" else "_" for char in title[:NAME_BYTES])
    name = name.encode()[:NAME_BYTES].decode(errors="ignore")
    return name if name.strip(".") else "_"


def fitting(files: Mapping[str, bytes], limit: int) -> dict[str, bytes]:
    """As many as fit in `limit` bytes together, the later ones first."""
    kept = {}
    for name, data in reversed(list(files.items())):
        if len(data) <= limit:
            kept[name] = data
            limit -= len(data)
    return kept
