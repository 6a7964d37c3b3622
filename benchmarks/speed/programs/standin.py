"""The stand-in with the benchmarks' tasks. `/busy` gives the seconds that it has spent on replies."""

import asyncio
import gc
import socket
import sys
from concurrent.futures import Future
from itertools import count
from time import perf_counter

from aiohttp import web

from bridge.testing import StandIn, TaskModel
from bridge.testing.openai import OpenAIStandIn
from bridge.testing.wire import Reply

from ..tasks import DELTA_CHARS, TASKS


def pieces(text):
    return [text[start : start + DELTA_CHARS] for start in range(0, len(text), DELTA_CHARS)]


class FineReply(Reply):
    """Text comes a few words at a time, as it does from a model."""

    def events(self):
        for event in super().events():
            if text := event.get("delta", {}).get("text"):
                yield from (event | {"delta": {"type": "text_delta", "text": each}} for each in pieces(text))
            else:
                yield event


def fine_events(events):
    """The same for OpenAI's formats."""
    numbers = count()
    for event in events:
        if isinstance(event, bytes):
            yield event
        elif "choices" in event:
            yield from _fine_chunks(event)
        else:
            is_text = event["type"] == "response.output_text.delta"
            for part in [event | {"delta": each} for each in pieces(event["delta"])] if is_text else [event]:
                yield part | {"sequence_number": next(numbers)}


def _fine_chunks(chunk):
    choices = chunk["choices"]
    if text := choices and choices[0]["delta"].get("content"):
        return [chunk | {"choices": [choices[0] | {"delta": {"content": each}}]} for each in pieces(text)]
    return [chunk]


class TimedOpenAI(OpenAIStandIn):
    busy = 0.0

    def generate(self, path, body, headers):
        started = perf_counter()
        reply = super().generate(path, body, headers)
        self.busy += perf_counter() - started
        return reply


class TimedStandIn(StandIn):
    """OpenAI's formats are under `/openai`, as on the bridge."""

    busy = 0.0
    openai = TimedOpenAI(TaskModel(TASKS), record=False, rewrite_events=fine_events)

    async def respond(self, body, headers, *, late):
        started = perf_counter()
        reply = await super().respond(body, headers, late=late)
        self.busy += perf_counter() - started
        return FineReply(**vars(reply))

    async def _handle(self, request):
        if request.path == "/busy":
            return web.json_response(self.busy + self.openai.busy)
        if request.path.startswith("/openai/"):
            return await self.openai._handle(request.clone(rel_url=request.path.removeprefix("/openai")))
        return await super()._handle(request)

    def serve_forever(self, port):
        self._stop = Future()
        asyncio.run(self._serve(socket.create_server(("127.0.0.1", port))))


if __name__ == "__main__":
    # Reading a long conversation makes so many objects that collecting them often would slow the run.
    gc.set_threshold(200_000)
    TimedStandIn(TaskModel(TASKS), record=False).serve_forever(int(sys.argv[1]))
