"""The guest's end of the conversation with the bridge. `frames.py` describes the frames."""

import asyncio
import base64
import functools
import io
import json
import time
import weakref
from collections.abc import Callable, Coroutine
from types import SimpleNamespace
from typing import Any

import wit_world  # type: ignore[import-not-found]

from .clock import clock
from .files import INPUTS, files

# This many first lines are sent unbuffered, so that they arrive even if the script is killed.
EAGER_LINES = 1000
OUTPUT_CHUNK = 16_384

quote = json.encoder.encode_basestring
decode = json.JSONDecoder().raw_decode


def as_base64(value: object) -> str:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
    channel.encoded_bytes = True
    return base64.b64encode(value).decode()


def add_inputs(inputs: dict[str, str]) -> list[str]:
    """Add input files, and return their paths."""
    added = {f"{INPUTS}/{name}": bytearray(base64.b64decode(data)) for name, data in inputs.items()}
    files.contents |= added
    return list(added)


encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=as_base64
).encode


class ToolError(Exception):
    """A tool call failed or was refused."""

    __module__ = "builtins"


class Stopped(KeyboardInterrupt):
    """The bridge has ended the script. asyncio lets this kind of exception through."""


class Channel:
    def __init__(self) -> None:
        self.pending: dict[int, asyncio.Future[str]] = {}
        self.calls: dict[int, str] = {}
        self.cancels: list[int] = []
        self.output: list[str] = []
        self.last_id = 0
        self.unanswered_chars = 0
        self.lines = 0
        self.stopped = False
        self.suspended_seconds = 0.0
        self.has_printed = self.encoded_bytes = False
        self.tool_names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def clock(self) -> float:
        """Stands still while the script is suspended, so that its timeouts do not fire."""
        return time.monotonic() - self.suspended_seconds

    def frame(self, state: str, timeout: float | None = None, *report: object) -> str:
        output, self.output = "".join(self.output), []
        calls, self.calls = self.calls, {}
        cancels, self.cancels = self.cancels, []
        seconds = "null" if timeout is None else float(timeout)
        rest = ",".join([str(clock.take_runs()), *map(encode, report)])
        return f'["{state}",{quote(output)},[{",".join(calls.values())}],{cancels},{seconds},{rest}]'

    def next_command(self, state: str = "", *report: object) -> tuple[str, dict[str, Any]]:
        """Report how the last command ended, and wait for the next one's name and arguments."""
        self.pending.clear()
        self.calls.clear()
        self.cancels.clear()
        (name, arguments), _ = decode(wit_world.exchange(self.frame(state, None, *report) if state else ""))
        # A replay in a new process must number its calls, and time its timers, as the first run did.
        self.lines = self.unanswered_chars = self.last_id = 0
        self.suspended_seconds = 0.0
        self.stopped = self.has_printed = self.encoded_bytes = False
        return name, arguments

    def wait(self, timeout: float | None) -> None:
        """Send what is queued, and block until a call is answered or the time is up."""
        if self.stopped:
            raise Stopped
        self.unanswered_chars = 0
        reply = wit_world.exchange(self.frame("waiting", timeout))
        (answers, suspended_seconds, self.stopped, inputs), position = decode(reply)
        self.suspended_seconds += suspended_seconds
        if self.stopped:
            raise Stopped
        if inputs:
            files.attached.difference_update(add_inputs(inputs))
        for call_id, is_error, length in answers:
            text = reply[position : position + length]
            position += length
            future = self.pending.pop(call_id, None)
            if future is None or future.done():
                continue
            if is_error:
                future.set_exception(ToolError(text))
            else:
                future.set_result(text)

    def write(self, text: str) -> None:
        self.has_printed = True
        if not text.isascii():
            text = text.encode(errors="backslashreplace").decode()
        for start in range(0, len(text), OUTPUT_CHUNK):
            chunk = text[start : start + OUTPUT_CHUNK]
            self.output.append(chunk)
            self.unanswered_chars += len(chunk)
            if self.unanswered_chars >= OUTPUT_CHUNK:
                self.wait(0)
        if self.lines < EAGER_LINES and "\n" in text:
            self.flush()

    def flush(self) -> None:
        if self.output and self.lines < EAGER_LINES:
            self.lines += 1
            output, self.output = "".join(self.output), []
            wit_world.send(f'["running",{quote(output)},[],[],null]')

    def tool(self, name: str) -> Callable[..., Coroutine[Any, Any, str]]:
        quoted_name = quote(name)

        async def call(args: Any = None, /, **keywords: Any) -> str:
            arguments = encode_arguments(name, args, keywords)
            call_id = self.last_id = self.last_id + 1
            future: asyncio.Future[str] = asyncio.get_running_loop().create_future()
            self.pending[call_id] = future
            self.calls[call_id] = f"[{call_id},{quoted_name},{arguments}]"
            try:
                return await future
            finally:
                # Ids restart with each script, so this id may now belong to a later call.
                if self.pending.get(call_id) is future:
                    del self.pending[call_id]
                    if not self.calls.pop(call_id, None):
                        self.cancels.append(call_id)

        call.__name__ = call.__qualname__ = name
        self.tool_names[call] = name
        return call


def encode_arguments(name: str, args: Any, keywords: dict[str, Any]) -> str:
    if args is None:
        # The stubs that the model sees name the one parameter `args`.
        by_name = len(keywords) == 1 and isinstance(keywords.get("args"), dict)
        args = keywords["args"] if by_name else keywords
    elif not isinstance(args, dict):
        raise TypeError(f"{name}() takes one dict of arguments, not {type(args).__name__}")
    elif keywords:
        args = args | keywords
    try:
        text = encode(args)
        if not text.isascii():
            text.encode()
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        cause = "a string has a lone surrogate" if isinstance(error, UnicodeError) else error
        raise kind(f"the arguments of {name}() must be JSON: {cause}") from None
    return text


class Output(io.TextIOBase):
    """The script's stdout or stderr. Each script gets new ones, whatever the last did to its own."""

    encoding = "utf-8"

    @functools.cached_property
    def buffer(self) -> SimpleNamespace:
        return SimpleNamespace(write=self.write_bytes, flush=self.flush)

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        channel.write(text)
        return len(text)

    def write_bytes(self, data: bytes) -> int:
        channel.write(str(data, errors="replace"))
        return len(data)

    def flush(self) -> None:
        channel.flush()

    def writable(self) -> bool:
        return True

    def reconfigure(self, **settings: object) -> None:
        """Scripts call this to ask for UTF-8 or line buffering, which they already have."""


channel = Channel()
