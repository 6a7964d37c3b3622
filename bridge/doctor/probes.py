"""The experiments. Each yields answers: a question's name, the answer, and the evidence."""

from collections.abc import AsyncIterator, Callable

import anthropic
import anyio

from ..core.blocks import script_of
from ..jsonio import Json
from ..turn import inline_tools
from .api_client import CODE_EXECUTION, Api, Conversation, Reply, Unclear, refusal, results

Answer = tuple[str, str, str]
Answers = AsyncIterator[Answer]
Probe = Callable[[Api], Answers]

WAIT_SECONDS = 95.0
_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
_HELLO = {"role": "user", "content": "Hello."}
_ONE_CALL = 'print("got", await probe({"ask": "one"}))'
_MANY_CALLS = """\
import asyncio
print("joined", repr(await probe({"ask": "parts"})))
await asyncio.gather(*(probe({"ask": str(n)}) for n in range(100)))
try:
    print("returns", await probe({"ask": "error"}))
except Exception as error:
    print("raises", type(error).__name__)"""


def _tool(name: str, argument: str = "ask", **more: object) -> Json:
    schema = {"type": "object", "properties": {argument: {"type": "string"}}, "additionalProperties": False}
    return {"name": name, "description": "A test tool. Returns a short text.", "input_schema": schema, **more}


_PROBE = _tool("probe", allowed_callers=[CODE_EXECUTION["type"]])
_DEFERRED = _PROBE | {"defer_loading": True}
_SEARCH = _tool("search_tools", "query", description="Find tools by keywords, and load them.")
_FOUND = {"content": [{"type": "tool_reference", "tool_name": "probe"}]}


def says(name: str, fact: object, evidence: str = "") -> Answer:
    return name, "yes" if fact else "no", evidence


def _accepted(name: str, reply: Reply) -> Answer:
    return says(name, not reply.error, reply.error)


def _result(call: Json) -> Json:
    if call["name"] == "search_tools":
        return _FOUND
    match call["input"].get("ask") if script_of(call) else None:
        case "parts":
            return {"content": [{"type": "text", "text": text} for text in "ab"]}
        case "error":
            return {"content": "Error: as planned", "is_error": True}
        case "large":
            return {"content": "x" * 1_000_000}
    return {"content": "fine"}


def _printed(reply: Reply) -> str:
    if reply.output is None:
        raise Unclear(reply.error or "the model did not run the script")
    return reply.output


def _line(output: str, word: str) -> str:
    for line in output.splitlines():
        if line.startswith(f"{word} "):
            return line.removeprefix(f"{word} ")
    raise Unclear(f"the script printed {output[-200:]!r}")


def _form(name: str, tools: list[Json], *, yes_if_refused: bool = False, **params: object) -> Probe:
    """Whether a request of some form is accepted."""

    async def probe(api: Api) -> Answers:
        reply = await api.send({"max_tokens": 1, "messages": [_HELLO], "tools": tools, **params})
        yield says(name, bool(reply.error) == yes_if_refused, reply.error)

    return probe


async def _script(api: Api) -> Answers:
    talk = Conversation(api, [_PROBE], _MANY_CALLS, stream=True)
    first = await talk.send()
    if not any(map(script_of, first.calls)):
        yield says("programmatic", False, first.error or _printed(first)[-200:])
        return
    yield says("programmatic", True)
    starts = [event["content_block"] for event in first.events if "content_block" in event]
    yield says("whole_input", all(block["input"] for block in starts if script_of(block)))
    yield says("iterations", any(event.get("usage", {}).get("iterations") for event in first.events))
    last = await talk.finish(_result)
    output = _printed(last)
    yield "text_blocks", _line(output, "joined"), ""
    yield "parallel_calls", str(max(len(reply.calls) for reply in talk.replies)), ""
    verb = "raises" if "\nraises " in output else "returns"
    yield "is_error", verb, _line(output, verb)
    yield says("bare_pause", all(len(reply.events) == 1 for reply in talk.replies[1:-1]))
    yield says("result_first", last.message["content"][0]["type"] == "code_execution_tool_result")
    if last.calls:
        raise Unclear("the model went on after the script")
    yield _accepted("resent", await talk.attempt(talk.messages[:-1]))

    del talk.params["container"]
    if not last.blocks("thinking"):
        raise Unclear("the model did not think after the script")
    later = [*talk.messages, _HELLO]
    if error := (await talk.attempt(later, max_tokens=1)).error:
        raise Unclear(f"the unchanged history was refused: {error}")
    edited = await talk.attempt([_HELLO, *later[1:]], max_tokens=1)
    yield says("thinking_prefix", edited.error, edited.error)
    spoken = [b for reply in talk.replies for b in reply.message["content"] if not script_of(b)]
    shortened = [later[0], {"role": "assistant", "content": spoken}, _HELLO]
    yield _accepted("dropped_pairs", await talk.attempt(shortened, max_tokens=1))


async def _found_tool(api: Api) -> Answers:
    talk = Conversation(
        api, [_SEARCH, _DEFERRED], _ONE_CALL, 'First call search_tools for "probe", and wait for it. '
    )
    first = await talk.send()
    yield _accepted("deferred_callers", first)
    if [call["name"] for call in first.calls] != ["search_tools"]:
        raise Unclear(first.error or "the model did not search first")
    last = await talk.finish(_result)
    calls = [call for reply in talk.replies for call in reply.calls if call["name"] == "probe"]
    direct = "the model called it directly" if calls and not all(map(script_of, calls)) else ""
    yield says("found_in_code", any(map(script_of, calls)), last.error or direct or _printed(last)[-200:])


async def _loop_thinking(api: Api) -> Answers:
    ask = {"role": "user", "content": "Work out 37 * 43 - 19, then call ping with the number."}
    body = {"tools": [_tool("ping")], "messages": [ask]}
    reply = await api.send(body)
    if not (reply.calls and reply.blocks("thinking")):
        raise Unclear(reply.error or "the model did not think before a call")
    messages = [ask, {"role": "assistant", "content": reply.calls}, results(reply, _result)]
    yield _accepted("loop_thinking", await api.send(body | {"messages": messages, "max_tokens": 1}))


async def _inline_tools(api: Api) -> Answers:
    messages = [{"role": "user", "content": "Please call ping."}, inline_tools.defining([_tool("ping")])]
    reply = await api.send({"tools": [_SEARCH], "messages": messages}, beta=inline_tools.BETA)
    is_called = any(call["name"] == "ping" for call in reply.calls)
    if not (is_called or reply.error):
        raise Unclear("the model did not call the tool")
    yield says("inline_tools", is_called, reply.error)


async def _image(api: Api) -> Answers:
    talk = Conversation(api, [_PROBE], _ONE_CALL)
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": _PIXEL}}
    answered = results(await talk.pause(), lambda _: {"content": [image]})
    yield _accepted("image_result", await talk.attempt([*talk.messages, answered], max_tokens=1))


async def _top_level_cache(api: Api) -> Answers:
    talk = Conversation(api, [_PROBE], _ONE_CALL)
    answered = results(await talk.pause(), _result)
    reply = await talk.attempt([*talk.messages, answered], max_tokens=1, cache_control={"type": "ephemeral"})
    yield _accepted("top_level_cache", reply)


async def _sizes(api: Api) -> Answers:
    talk = Conversation(
        api, [_PROBE], 'print("length", len(await probe({"ask": "large"})))\nprint("y" * 30000)'
    )
    await talk.pause()
    last = await talk.finish(_result)
    length = last.error or _line(_printed(last), "length")
    yield says("large_result", length == "1000000", length)
    yield says("large_output", "y" * 30_000 in _printed(last))


async def _odd_names(api: Api) -> Answers:
    tools = [_PROBE | {"name": name} for name in ("odd-a", "1odd", "class")]
    code = 'print("names", sorted(n for n in globals() if "odd" in n or "class" in n))'
    reply = await Conversation(api, tools, code).send()
    yield "odd_names", "refused" if reply.error else _line(_printed(reply), "names"), reply.error


async def _mixed_calls(api: Api) -> Answers:
    both = "Do two things at once, in one response: call ping directly, and the following. "
    reply = await Conversation(api, [_PROBE, _tool("ping")], _ONE_CALL, both).send()
    if all(map(script_of, reply.calls)) or not reply.blocks("server_tool_use"):
        raise Unclear(reply.error or "the model did not do both at once")
    yield says("mixed_calls", any(map(script_of, reply.calls)))


async def _unknown_container(api: Api) -> Answers:
    body = {"max_tokens": 1, "messages": [_HELLO], "tools": [CODE_EXECUTION]}
    reply = await api.send(body | {"container": "container_011" + "0" * 21}, refusals=(400, 404, 500))
    yield "unknown_container", str(reply.status), reply.error


async def _counting(api: Api) -> Answers:
    yield _accepted("count_server_tools", await api.count([CODE_EXECUTION]))
    yield _accepted("many_tools", await api.count([_tool(f"tool_{n}") for n in range(2000)]))


async def _models(api: Api) -> Answers:
    try:
        models: list[Json] = [model.to_dict() async for model in api.client.models.list()]
    except anthropic.APIStatusError as error:
        raise Unclear(refusal(error, (400, 403)).error) from None
    able = [(model.get("capabilities") or {}).get("code_execution") or {} for model in models]
    without = [model["id"] for model, each in zip(models, able, strict=True) if not each.get("supported")]
    yield "models_without", f"{len(without)} of {len(models)}", ", ".join(without)


async def long_wait(api: Api) -> Answers:
    talk = Conversation(api, [_PROBE], _ONE_CALL)
    await talk.pause()
    await anyio.sleep(WAIT_SECONDS)
    last = await talk.finish(_result)
    output = last.error or _printed(last)
    yield says("long_wait", "got fine" in output, output[-200:])


_WRITTEN = {"type": "tool_use", "id": "toolu_doctor", "name": "search_tools", "input": {"query": "probe"}}
_PREFETCHED = [
    _HELLO,
    {"role": "assistant", "content": [_WRITTEN]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": _WRITTEN["id"], **_FOUND}]},
]
_HIDDEN = _tool("probe", defer_loading=True)
_BAD_SCHEMA = {"input_schema": {"type": "object", "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}}
_BM25 = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
_PAIR = [CODE_EXECUTION, _PROBE]
_FORMS: dict[str, Json] = {
    "written_search": {"tools": [_SEARCH, _HIDDEN], "messages": _PREFETCHED},
    "deferred_code_execution": {"tools": [_SEARCH, CODE_EXECUTION | {"defer_loading": True}]},
    "server_search": {"tools": [_BM25, _HIDDEN]},
    "deferred_schemas": {"tools": [_SEARCH, _HIDDEN | _BAD_SCHEMA], "yes_if_refused": True},
    "strict_code_tool": {"tools": [CODE_EXECUTION, _PROBE | {"strict": True}]},
    "strict_beside": {"tools": [*_PAIR, _tool("ping", strict=True)]},
    "forced_code_tool": {"tools": _PAIR, "tool_choice": {"type": "tool", "name": "probe"}},
    "choice_any": {"tools": _PAIR, "tool_choice": {"type": "any"}},
    "choice_none": {"tools": _PAIR, "tool_choice": {"type": "none"}},
    "no_code_execution": {"tools": [_PROBE]},
    "old_model": {"tools": _PAIR, "model": "claude-haiku-4-5"},
}
_OF_SCRIPT = ("programmatic", "whole_input", "iterations", "text_blocks", "parallel_calls", "is_error")
_AFTER_SCRIPT = ("bare_pause", "result_first", "resent", "thinking_prefix", "dropped_pairs")

# By the questions that each answers. What matters most is first, as the budget may run out.
PROBES: dict[tuple[str, ...], Probe] = {
    ("code_execution",): _form("code_execution", [CODE_EXECUTION]),
    ("deferred_callers", "found_in_code"): _found_tool,
    (*_OF_SCRIPT, *_AFTER_SCRIPT): _script,
    **{(name,): _form(name, **form) for name, form in _FORMS.items()},
    ("inline_tools",): _inline_tools,
    ("top_level_cache",): _top_level_cache,
    ("loop_thinking",): _loop_thinking,
    ("mixed_calls",): _mixed_calls,
    ("unknown_container",): _unknown_container,
    ("image_result",): _image,
    ("odd_names",): _odd_names,
    ("large_result", "large_output"): _sizes,
    ("count_server_tools", "many_tools"): _counting,
    ("models_without",): _models,
}
