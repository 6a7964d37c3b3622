"""What a tool call gives back, in a form that every front door can use."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import msgspec

from . import prompts
from .jsonio import BAD_JSON, Json, digest

_check_json = msgspec.json.Decoder(msgspec.Raw).decode

# The key that is added to a JSON result for the content blocks that came beside it.
BESIDE = "_content"
# How a PDF, a PNG, a JPEG and a GIF begin in base64.
_VIEWABLE_STARTS = ("JVBERi", "iVBORw", "/9j/", "R0lGOD")


@dataclass(frozen=True, slots=True)
class Result:
    # What code receives: `structuredContent` as JSON where there is one, else the text.
    text: str
    is_error: bool = False
    # The MCP content blocks that `text` cannot hold: images, audio and embedded files.
    media: tuple[Json, ...] = ()
    # What the model must know about the call, such as a schema mismatch. Code never receives it.
    note: str = ""

    @classmethod
    def error(cls, message: str) -> "Result":
        """A failure. The prefix makes a script's `json.loads` fail loudly."""
        return cls(message if message.startswith("Error:") else f"Error: {message}", is_error=True)

    def noting(self, note: str) -> "Result":
        """This result with one more note. Each note is a line of its own."""
        return replace(self, note=f"{self.note}\n{note}".strip()) if note else self

    @property
    def id(self) -> str:
        """The name under which `read_result` finds it."""
        return f"res_{digest(self.text, self.media)[:16]}"

    def as_text(self, read_tool: str = "read_result") -> "Result":
        """For a script, which takes only text. A note says where the files are."""
        if not self.media:
            return self
        pointer = self._pointer(read_tool)
        # A script that prints the pointer spares the note. JSON and a file's text must stay as they are.
        is_caption = not (
            is_json(self.text) or any("text" in item.get("resource", ()) for item in self.media)
        )
        text = f"{self.text}\n{pointer}".lstrip("\n") if is_caption or not self.text else self.text
        return replace(self, text=text, media=()).noting(pointer)

    def _pointer(self, read_tool: str) -> str:
        result_id, lines = self.id, []
        if viewable := [block for block in self.media if _is_viewable(block)]:
            lines.append(prompts.media_pointer(_kinds(viewable), read_tool, result_id))
        if others := {n: block for n, block in enumerate(self.media, 1) if not _is_viewable(block)}:
            lines.append(prompts.data_pointer(_kinds(others.values()), read_tool, result_id, list(others)))
        return "\n".join(lines)


def _kinds(blocks: Iterable[Json]) -> str:
    return ", ".join(dict.fromkeys(map(media_type, blocks)))


def _is_viewable(block: Json) -> bool:
    """Whether it is text, an image or a PDF, by its label or by its first bytes."""
    file = block.get("resource", block)
    return (
        "text" in file
        or block.get("type") == "image"
        or media_type(block).lower().startswith(("image/", "application/pdf"))
        or str(file.get("blob")).startswith(_VIEWABLE_STARTS)
    )


def is_json(text: str) -> bool:
    try:
        _check_json(text)
    except BAD_JSON:
        return False
    return True


def media_type(block: Json) -> str:
    return str(block.get("resource", block).get("mimeType") or "file")[:100]


def has_blocks_beside(text: str) -> bool:
    """Whether this is a JSON object that ends with the `BESIDE` key."""
    return text.endswith("}]}") and f'"{BESIDE}":[{{' in text


def join_texts(texts: list[str]) -> str:
    """A result's text blocks as one. SDK servers send a list as one JSON block for each element."""
    if len(texts) > 1 and all(map(is_json, texts)):
        return f"[{','.join(texts)}]"
    return "\n".join(texts)
