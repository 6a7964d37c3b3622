"""Small conversations with the API, on a budget."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import anthropic

from ..core.blocks import script_of
from ..engines.container import CODE_VERSION
from ..errors import BridgeError
from ..jsonio import Json
from ..report.turn_log import Pass
from ..report.usage import passes_of

CODE_EXECUTION = {"type": CODE_VERSION, "name": "code_execution"}
_MAX_TOKENS = 1500
_MAX_REQUESTS = 8
_WIRE_EVENTS = ("message_start", "content_block_start", "content_block_delta", "message_delta")


class Unclear(Exception):
    """What happened does not answer the question."""


@dataclass(frozen=True)
class Reply:
    message: Json = field(default_factory=dict)
    status: int = 200
    # The status and the API's own words.
    error: str = ""
    events: list[Json] = field(default_factory=list)

    def blocks(self, kind: str) -> list[Json]:
        return [block for block in self.message.get("content", ()) if block["type"] == kind]

    @property
    def calls(self) -> list[Json]:
        return self.blocks("tool_use")

    @property
    def output(self) -> str | None:
        """What a script printed, if one ended in this reply."""
        for block in self.blocks("code_execution_tool_result"):
            result = block["content"]
            return str(result.get("error_code") or result.get("stdout", "") + result.get("stderr", ""))
        return None


class Api:
    def __init__(
        self,
        client: anthropic.AsyncAnthropic,
        model: str,
        check_budget: Callable[[], None],
        pay: Callable[[list[Pass]], None],
    ) -> None:
        self.client, self.model = client, model
        self._check_budget, self._pay = check_budget, pay

    async def send(
        self, body: Json, *, stream: bool = False, refusals: tuple[int, ...] = (400, 403), beta: str = ""
    ) -> Reply:
        """Send one request. A status in `refusals` is returned as a reply, and any other failure raises."""
        self._check_budget()
        params: Any = {"model": self.model, "max_tokens": _MAX_TOKENS} | body
        named = {key: params.pop(key) for key in ("model", "max_tokens", "messages")}
        named["extra_headers"] = {"anthropic-beta": beta} if beta else None
        events = []
        try:
            if stream:
                async with self.client.messages.stream(**named, extra_body=params) as opened:
                    events = [event.to_dict() async for event in opened if event.type in _WIRE_EVENTS]
                    content = (await opened.get_final_message()).to_dict(mode="json")
            else:
                content = (await self.client.messages.create(**named, extra_body=params)).to_dict(mode="json")
        except anthropic.APIStatusError as error:
            return refusal(error, refusals)
        message: Json = content
        self._pay(passes_of(message["usage"], named["model"]))
        return Reply(message, events=events)

    async def count(self, tools: list[Json]) -> Reply:
        """Counting is free."""
        hello: Any = [{"role": "user", "content": "Hello."}]
        try:
            await self.client.messages.count_tokens(
                model=self.model, messages=hello, extra_body={"tools": tools}
            )
        except anthropic.APIStatusError as error:
            return refusal(error, (400, 403))
        return Reply()


def refusal(error: anthropic.APIStatusError, refusals: tuple[int, ...]) -> Reply:
    inner = error.body.get("error") if isinstance(error.body, dict) else None
    text = f"{error.status_code} {inner.get('message') if isinstance(inner, dict) else error.message}"
    if error.status_code == 401:
        raise BridgeError(f"The API refused the key: {text}")
    if error.status_code not in refusals:
        raise Unclear(text)
    return Reply(status=error.status_code, error=text)


class Conversation:
    """One conversation, in which the model is asked to run a given script."""

    def __init__(
        self, api: Api, tools: list[Json], code: str, first: str = "", *, stream: bool = False
    ) -> None:
        ask = f"{first}Run this with code_execution, unchanged and only once. Then say done."
        self._api, self._stream = api, stream
        self.messages: list[Json] = [{"role": "user", "content": f"{ask}\n```python\n{code}\n```"}]
        self.params: Json = {"tools": [CODE_EXECUTION, *tools]}
        self.replies: list[Reply] = []

    async def attempt(self, messages: list[Json], **params: Any) -> Reply:
        """Send a request without adding it or its reply to the conversation."""
        return await self._api.send(self.params | {"messages": messages} | params, stream=self._stream)

    async def send(self) -> Reply:
        reply = await self.attempt(self.messages)
        self.replies.append(reply)
        if not reply.error:
            self.messages.append({"role": "assistant", "content": reply.message["content"]})
            if container := reply.message.get("container"):
                self.params["container"] = container["id"]
        return reply

    async def pause(self) -> Reply:
        """The first reply, which must be a script's pause."""
        reply = await self.send()
        if not (reply.calls and all(map(script_of, reply.calls))):
            raise Unclear(reply.error or "no script called the tool")
        return reply

    async def finish(self, answer: Callable[[Json], Json]) -> Reply:
        """Go on until the script ends, the model stops or the API refuses."""
        reply = self.replies[-1] if self.replies else await self.send()
        while reply.calls and reply.output is None and len(self.replies) < _MAX_REQUESTS:
            self.messages.append(results(reply, answer))
            reply = await self.send()
        return reply


def results(reply: Reply, answer: Callable[[Json], Json]) -> Json:
    blocks = [{"type": "tool_result", "tool_use_id": call["id"], **answer(call)} for call in reply.calls]
    return {"role": "user", "content": blocks}
