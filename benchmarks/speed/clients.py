"""Asking a side something, and checking its answer."""

from time import perf_counter

from msgspec import json

from .peers import KEY, MODEL, OPENAI_MODEL
from .processes import Failed

HEADERS = {"x-api-key": KEY, "anthropic-version": "2023-06-01", "content-type": "application/json"}


def check(got, expected):
    if got.strip() != expected:
        raise Failed(f"The answer should be {expected[:80]!r}, but is {got[:1000]!r}.")


class Chat:
    """A conversation over plain HTTP, since an SDK's own time would drown what is measured."""

    path, request_headers = "/v1/messages", HEADERS
    # The request's field for the history, and the type of a user's text in it.
    history_field, text_type = "messages", "text"

    def __init__(self, lab, url, **params):
        self.lab, self.url = lab, url
        self.params = {"model": MODEL, "max_tokens": 4000, **params}
        self.messages = []
        # Of the latest reply.
        self.headers = {}

    async def ask(self, job, *, preface=(), remember=False):
        """Returns the seconds until the reply's last byte, and how many of them the stand-in took."""
        texts = [*preface, job.question(next(self.lab.numbers))]
        question = {"role": "user", "content": [{"type": self.text_type, "text": text} for text in texts]}
        body = json.encode({**self.params, self.history_field: [*self.messages, question]})
        busy = await self.lab.standin_seconds()
        started = perf_counter()
        async with self.lab.http.post(
            self.url + self.path, data=body, headers=self.request_headers
        ) as response:
            raw = await response.read()
        seconds = perf_counter() - started
        if response.status != 200:
            raise Failed(f"Status {response.status}: {raw[:1000].decode(errors='replace')}")
        replies = self.messages_of(raw)
        blocks = (block for reply in replies for block in reply.get("content") or ())
        check("".join(block.get("text", "") for block in blocks), job.answer)
        self.headers = response.headers
        if remember:
            self.messages += [question, *replies]
        return seconds, await self.lab.standin_seconds() - busy

    def messages_of(self, raw):
        """What the reply adds to the history."""
        content = _streamed(raw) if self.params.get("stream") else json.decode(raw)["content"]
        return [{"role": "assistant", "content": content}]


class StreamedCompletions(Chat):
    """The same on Chat Completions. `url` is the part before `/v1`."""

    path = "/v1/chat/completions"
    request_headers = {"authorization": f"Bearer {KEY}", "content-type": "application/json"}  # noqa: RUF012

    def __init__(self, lab, url):
        super().__init__(lab, url)
        self.params = {"model": OPENAI_MODEL, "stream": True}

    def messages_of(self, raw):
        *chunks, last = _event_data(raw)
        if last != b"[DONE]":
            raise Failed(f"The stream ended with {last}.")
        deltas = (choice["delta"] for chunk in chunks for choice in json.decode(chunk)["choices"])
        text = "".join(delta.get("content") or "" for delta in deltas)
        return [{"role": "assistant", "content": [{"type": "text", "text": text}]}]


class StreamedResponses(StreamedCompletions):
    """The same on Responses. As Codex does, it sends its whole history and has nothing stored."""

    path, history_field, text_type = "/v1/responses", "input", "input_text"

    def __init__(self, lab, url):
        super().__init__(lab, url)
        self.params["store"] = False

    def messages_of(self, raw):
        last = json.decode([data for data in _event_data(raw) if data != b"[DONE]"][-1])
        if last["type"] != "response.completed":
            raise Failed(f"The stream ended with {last}.")
        return last["response"]["output"]


def _event_data(raw):
    return [line[5:].strip() for line in raw.splitlines() if line.startswith(b"data:")]


def _streamed(raw):
    events = [*map(json.decode, _event_data(raw))]
    if events[-1]["type"] != "message_stop":
        raise Failed(f"The stream ended with {events[-1]}.")
    blocks = []
    for event in events:
        if event["type"] == "content_block_start":
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            field = event["delta"]["type"].removesuffix("_delta")
            blocks[-1][field] = blocks[-1].get(field, "") + event["delta"][field]
    return blocks


async def call(client, tool, **arguments):
    """The text of an MCP tool's result."""
    result = await client.call_tool(tool, arguments)
    return "".join(block.text for block in result.content)
