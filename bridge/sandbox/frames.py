"""What the bridge and a guest say to each other. The guest's frames are untrusted.

They take turns: a guest that is `waiting` stays blocked until it gets a reply, so the bridge always
knows whether a script is running. Bytes cross as base64.
"""

from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec

from ..jsonio import dumps
from ..result import Result
from .runtime import HEADER

_LONGEST_MILLISECONDS = 2**32 - 1

Int64 = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Frame(msgspec.Struct, array_like=True):
    # A running guest sends only output. An exhausted one has failed, and its variables fill its memory.
    state: Literal["running", "waiting", "done", "failed", "exhausted"]
    output: str
    # The id, tool and arguments of each new call.
    calls: list[tuple[Int64, str, msgspec.Raw]]
    cancels: list[int]
    # How long a waiting guest will wait for answers. None is for ever.
    timeout: Annotated[float, msgspec.Meta(ge=0)] | None
    # What the script read from its clock since the last frame.
    clock_runs: list[tuple[Int64, Int64]] = []
    # After `run`, the session's variables. After `save`, those that could not be saved.
    names: list[str] = []
    # After `run`, what it wrote to /outputs.
    files: dict[str, bytes] = {}
    # The pickled variables: after `save`, and after `run` if they are small and plain.
    data: bytes = b""


read_frame = msgspec.json.Decoder(Frame).decode


def command_frame(name: str, cpu_seconds: float, **arguments: object) -> bytes:
    """A call of that method of the guest's `ScriptSession`."""
    body = dumps([name, arguments])
    return HEADER.pack(len(body), int(min(cpu_seconds * 1000 + 1, _LONGEST_MILLISECONDS))) + body


def reply_frame(
    answers: Mapping[int, Result],
    inputs: Mapping[str, bytes],
    suspended_seconds: float = 0,
    *,
    stop: bool = False,
) -> bytes:
    """The texts follow their lengths as they are, so that a large one is not escaped and parsed."""
    index = [(call_id, result.is_error, len(result.text)) for call_id, result in answers.items()]
    parts = [dumps([index, suspended_seconds, stop, inputs])]
    parts += [result.text.encode(errors="replace") for result in answers.values()]
    return b"".join([HEADER.pack(sum(map(len, parts)), 0), *parts])
