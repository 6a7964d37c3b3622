"""What the store holds of sandboxes. The bridge checks it for damage, and never unpickles it."""

import zlib
from typing import TypeVar

import msgspec

from .recording import Step

# Raise this when the guest can no longer read what an earlier one saved or was sent.
VERSION = b"\x02"

Record = TypeVar("Record", "SavedVariables", "SavedPause")


class Variables(msgspec.Struct, frozen=True, omit_defaults=True):
    """Stands for the variables as one script left them. The next script is started from it."""

    id: str
    # The variables, and the paths of the files.
    names: tuple[str, ...] = ()
    # The words of the scripts so far that name a tool or can reach one. Their functions may still call it.
    tool_words: tuple[str, ...] = ()
    # When the script ended, in seconds since 1970.
    at: float = 0

    def without(self, lost: list[str]) -> "Variables":
        """These variables without the lost ones. Use it once the model has been told of the loss."""
        return msgspec.structs.replace(self, names=tuple(name for name in self.names if name not in lost))

    def outdated(self) -> "Variables":
        """The same names with nothing behind them, so all count as lost.

        For when an unknown script may have run.
        """
        return Variables("", self.names)


class SavedVariables(msgspec.Struct):
    # Empty if nothing could be saved.
    data: bytes = b""
    unsaved: list[str] = []
    large_ids: list[str] = []

    def lacks(self, variables: Variables) -> list[str]:
        return [name for name in variables.names if not self.data or name in self.unsaved]


class Program(msgspec.Struct, frozen=True):
    """What a script is begun with, and begun with again for a replay."""

    code: str
    after: Variables | None
    tools: list[str]
    tool_words: tuple[str, ...]
    echo: bool
    search_tool: str | None
    keeps_variables: bool = True


class SavedPause(msgspec.Struct):
    program: Program
    seed: str
    # The script's earlier pauses, which hold the steps before these.
    earlier_ids: list[str]
    steps: list[Step]
    # The calls that it waits for, as JSON, and the answers and files that it has not been given yet.
    calls: bytes
    answers: dict[int, tuple[str, bool]]
    inputs: dict[str, bytes]
    notes: list[str]
    seconds_left: float
    calls_left: int
    file_bytes_left: int
    at: float


def pack(record: SavedVariables | SavedPause) -> bytes:
    body = msgspec.msgpack.encode(record)
    return b"".join([VERSION, zlib.crc32(body).to_bytes(4), body])


def unpack(stored: bytes | None, kind: type[Record]) -> Record | None:
    """None if it is missing, damaged or of another version."""
    body = memoryview(stored or b"")[5:]
    if not stored or stored[:5] != VERSION + zlib.crc32(body).to_bytes(4):
        return None
    try:
        return msgspec.msgpack.decode(body, type=kind)
    except msgspec.DecodeError:
        return None
