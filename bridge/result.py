"""What a tool call gives back, in a form that every front door can use."""

from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec

from .jsonio import BAD_JSON, Json, digest

_check_json = msgspec.json.Decoder(msgspec.Raw).decode


@dataclass(frozen=True, slots=True)
class Result:
    # What code receives: `structuredContent` as JSON where there is one, else the text.
    text: str
    is_error: bool = False
    # MCP content blocks that are not text: images, audio and embedded files.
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

    def as_text(self) -> "Result":
        """For a script, which takes only text."""
        if not self.media:
            return self
        kinds = ", ".join(str(item.get("resource", item).get("mimeType") or "file") for item in self.media)
        pointer = f'[{kinds}: to see it, call read_result directly with id "{self.id}"]'
        return replace(self, text=f"{self.text}\n{pointer}" if self.text else pointer, media=())


def join_texts(texts: list[str]) -> str:
    """A result's text blocks as one. SDK servers send a list as one JSON block for each element."""
    if len(texts) > 1:
        with suppress(*BAD_JSON):
            for text in texts:
                _check_json(text)
            return f"[{','.join(texts)}]"
    return "\n".join(texts)
