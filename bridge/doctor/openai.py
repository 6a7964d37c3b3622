"""What the documentation of OpenAI's formats leaves open, and the experiments that settle it."""

import os
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

import httpx2

from ..config import Config, Upstream
from ..errors import BridgeError
from ..jsonio import Json
from ..report.openai_usage import passes_of
from .api_client import Unclear
from .live import REQUEST_SECONDS, LiveReport, Progress, Survey, checked_key
from .probes import Answer, says

# By name: the question, and the assumed answer. None is for one on which the bridge takes no side.
QUESTIONS: dict[str, tuple[str, str | None]] = {
    "chat_tools": ("Chat takes tools from this model with its default reasoning", None),
    "chat_round": ("Chat takes back a message with a call, whole", "yes"),
    "chat_bare_round": ("Chat takes it back without its reasoning and signatures", None),
    "long_description": ("Chat takes a tool's description of over 1,024 characters", "yes"),
    "responses_round": ("Responses takes back a round's items, with store: false", "yes"),
    "bare_round": ("It takes a call back without its reasoning and item ids", "yes"),
    "unstored_pairs": ("With store: false, it refuses a reasoning item that nothing follows", "yes"),
    "long_name": ("Responses takes a tool's name of 65 characters", "no"),
    "many_tools": ("Responses takes 129 tools", None),
    "lite_added": ("In Codex's lite form, a second additional_tools item is accepted", None),
    "lite_beside": ("In Codex's lite form, tools is accepted too", None),
    "added_cached": ("An additional_tools item keeps the cache", None),
    "added_compacted": ("Compaction keeps an additional_tools item", None),
    "failed_round": ("A conversation keeps the input of a request that was refused", "no"),
    "found_in_program": ("A program can call a tool that a search found", None),
    "chatgpt_login": ("Codex works through a proxy with a ChatGPT login", None),
}
NOT_CHECKED = {
    "found_in_program": "the bridge runs its own scripts",
    "chatgpt_login": "it takes a login, not a key",
}

_LITE = {"x-openai-internal-codex-responses-lite": "true"}
_MAX_TOKENS = 1000
_HELLO = {"role": "user", "content": "Say ok."}
_ASK = {"role": "user", "content": "Work out 17 times 23, and call probe with it. Then say done."}


@dataclass(frozen=True)
class Reply:
    body: Json = field(default_factory=dict)
    # The status and the API's own words.
    error: str = ""

    @property
    def needed(self) -> Json:
        if self.error:
            raise Unclear(self.error)
        return self.body


class Api:
    def __init__(self, http: httpx2.AsyncClient, survey: Survey) -> None:
        self.http, self._survey = http, survey

    async def post(self, path: str, body: Json, headers: dict[str, str] | None = None) -> Reply:
        """Send one request. A 400 is returned as a reply, and any other failure raises."""
        survey = self._survey
        survey.check_budget()
        try:
            response = await self.http.post(path, json=body, headers=headers)
        except httpx2.HTTPError as error:
            raise Unclear(type(error).__name__) from None
        if response.is_success:
            survey.pay(passes_of(response.json().get("usage") or {}, survey.model))
            return Reply(response.json())
        try:
            text = f"{response.status_code} {response.json()['error']['message']}"
        except (ValueError, LookupError, TypeError):
            text = f"{response.status_code} {response.reason_phrase}"
        if response.status_code == 401:
            # The API's words show part of the key.
            raise BridgeError("The API refused the key.")
        if response.status_code != 400:
            raise Unclear(text)
        return Reply(error=text)

    async def chat(self, messages: list[Json], function: Json, **more: object) -> Reply:
        tools = [{"type": "function", "function": function}]
        body = {"model": self._survey.model, "messages": messages, "tools": tools}
        return await self.post("chat/completions", body | {"max_completion_tokens": _MAX_TOKENS, **more})

    async def respond(
        self, items: list[Json], headers: dict[str, str] | None = None, **more: object
    ) -> Reply:
        body = {"model": self._survey.model, "input": items, "store": False, "max_output_tokens": _MAX_TOKENS}
        return await self.post("responses", body | more, headers)

    async def compact(self, items: list[Json]) -> Reply:
        return await self.post("responses/compact", {"model": self._survey.model, "input": items})


def _function(name: str = "probe", description: str = "A test tool.") -> Json:
    schema = {"type": "object", "properties": {"ask": {"type": "string"}}}
    return {"name": name, "description": description, "parameters": schema}


def _tool(name: str = "probe") -> Json:
    return {"type": "function", **_function(name), "strict": False}


def _added(name: str) -> Json:
    namespace = {"type": "namespace", "name": name, "description": "Test tools.", "tools": [_tool()]}
    return {"type": "additional_tools", "role": "developer", "tools": [namespace]}


def _accepted(name: str, reply: Reply) -> Answer:
    return says(name, not reply.error, reply.error)


async def _chat(api: Api) -> AsyncIterator[Answer]:
    reply = await api.chat([_ASK], _function())
    more: Json = {"reasoning_effort": "none"} if "reasoning_effort" in reply.error else {}
    if not more and reply.error:
        raise Unclear(reply.error)
    yield _accepted("chat_tools", reply)
    if more:
        reply = await api.chat([_ASK], _function(), **more)
    yield _accepted(
        "long_description", await api.chat([_HELLO], _function(description="Test. " * 200), **more)
    )
    message = reply.needed["choices"][0]["message"]
    if not (calls := message.get("tool_calls")):
        raise Unclear("the model did not call the tool")
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "fine"} for call in calls]
    yield _accepted("chat_round", await api.chat([_ASK, message, *results], _function(), **more))
    plain = [{key: call[key] for key in ("id", "type", "function")} for call in calls]
    bare = {"role": "assistant", "tool_calls": plain}
    yield _accepted("chat_bare_round", await api.chat([_ASK, bare, *results], _function(), **more))


async def _rounds(api: Api) -> AsyncIterator[Answer]:
    tools = [_tool()]
    items = (await api.respond([_ASK], tools=tools, include=["reasoning.encrypted_content"])).needed["output"]
    if not (calls := [item for item in items if item["type"] == "function_call"]):
        raise Unclear("the model did not call the tool")
    outputs = [{"type": "function_call_output", "call_id": c["call_id"], "output": "fine"} for c in calls]
    yield _accepted("responses_round", await api.respond([_ASK, *items, *outputs], tools=tools))
    bare = [{key: value for key, value in call.items() if key != "id"} for call in calls]
    yield _accepted("bare_round", await api.respond([_ASK, *bare, *outputs], tools=tools))
    if items[0]["type"] != "reasoning":
        raise Unclear("the model did not reason")
    lone = await api.respond([_ASK, items[0], _HELLO], tools=tools)
    yield says("unstored_pairs", lone.error, lone.error)


async def _limits(api: Api) -> AsyncIterator[Answer]:
    yield _accepted("long_name", await api.respond([_HELLO], tools=[_tool("n" * 65)]))
    tools = [{"type": "function", "name": f"t{n}", "parameters": None, "strict": False} for n in range(129)]
    yield _accepted("many_tools", await api.respond([_HELLO], tools=tools))


async def _lite(api: Api) -> AsyncIterator[Answer]:
    if error := (await api.respond([_added("client"), _HELLO], _LITE)).error:
        raise Unclear(error)
    yield _accepted("lite_added", await api.respond([_added("client"), _added("bridge"), _HELLO], _LITE))
    yield _accepted("lite_beside", await api.respond([_added("client"), _HELLO], _LITE, tools=[_tool()]))


async def _added_tools(api: Api) -> AsyncIterator[Answer]:
    start = [{"role": "developer", "content": "Be brief, and use no tool. " * 220}, _HELLO]

    async def cached(items: list[Json]) -> int:
        usage = (await api.respond(items, tools=[_tool()])).needed["usage"]
        return int(usage["input_tokens_details"]["cached_tokens"])

    await cached(start)
    if not await cached([*start, _HELLO]):
        raise Unclear("nothing was cached even without it")
    count = await cached([*start, _added("more"), _HELLO])
    yield says("added_cached", count, f"{count} cached tokens")


async def _compaction(api: Api) -> AsyncIterator[Answer]:
    kinds = [item["type"] for item in (await api.compact([_added("more"), _HELLO])).needed["output"]]
    yield says("added_compacted", "additional_tools" in kinds, ", ".join(kinds))


async def _failed_round(api: Api) -> AsyncIterator[Answer]:
    conversation = (await api.post("conversations", {})).needed["id"]
    stray = {"type": "function_call_output", "call_id": "call_unknown", "output": "fine"}
    try:
        if not (await api.respond([_HELLO, stray], conversation=conversation, store=True)).error:
            raise Unclear("a result without a call was accepted")
        listed = await api.http.get(f"conversations/{conversation}/items")
        yield says("failed_round", listed.json()["data"])
    finally:
        await api.http.delete(f"conversations/{conversation}")


# By the questions that each answers. What matters most is first, as the budget may run out.
PROBES: dict[tuple[str, ...], Callable[[Api], AsyncIterator[Answer]]] = {
    ("chat_tools", "long_description", "chat_round", "chat_bare_round"): _chat,
    ("responses_round", "bare_round", "unstored_pairs"): _rounds,
    ("lite_added", "lite_beside"): _lite,
    ("failed_round",): _failed_round,
    ("added_compacted",): _compaction,
    ("long_name", "many_tools"): _limits,
    ("added_cached",): _added_tools,
}


def live_key(config: Config) -> str:
    """Never `BRIDGE_LIVE_API_KEY`, which is Anthropic's."""
    configured = config.upstream.openai_api_key
    if key := configured.get_secret_value() if configured else os.environ.get("OPENAI_API_KEY"):
        return checked_key(key)
    raise BridgeError("--live needs an API key: upstream.openai_api_key or OPENAI_API_KEY.")


async def check_live(
    config: Config, key: str, model: str, *, budget: float, progress: Progress = lambda done, total: None
) -> LiveReport:
    """No request is begun once `budget` dollars are spent. Raises if the API cannot be used at all."""
    url, survey = config.upstream.openai_url, Survey(config, key, model, budget)
    headers = {"authorization": f"Bearer {key}"}
    async with httpx2.AsyncClient(
        base_url=f"{url.rstrip('/')}/v1/", headers=headers, timeout=REQUEST_SECONDS
    ) as http:
        await survey.run(Api(http, survey), PROBES, httpx2.HTTPError, progress)
    return survey.report(QUESTIONS, NOT_CHECKED, url if url == Upstream().openai_url else None)
