"""What a tool call gives back, in a form that every front door can use."""

from dataclasses import dataclass, replace

import msgspec

from . import prompts
from .jsonio import BAD_JSON, Json, digest

_check_json = msgspec.json.Decoder(msgspec.Raw).decode

# The key that is added to a JSON result for the content blocks that came beside it.
BESIDE = "_content"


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
        kinds = ", ".join(dict.fromkeys(map(media_type, self.media)))
        pointer = prompts.media_pointer(kinds, read_tool, self.id)
        # A script that prints the pointer spares the note. JSON and a file's text must stay as they are.
        is_caption = not (
            is_json(self.text) or any("text" in item.get("resource", ()) for item in self.media)
        )
        text = f"{self.text}\n{pointer}".lstrip("\n") if is_caption or not self.text else self.text
        return replace(self, text=text, media=()).noting(pointer)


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
