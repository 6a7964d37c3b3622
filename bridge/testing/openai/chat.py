"""Chat Completions. A model with `deepseek` or `gemini` in its name has that server's quirks."""

import time
from collections.abc import Iterator, Sequence

from ...jsonio import Json, digest, dumps
from ..blocks import new_id
from ..switches import Switches
from ..view import Call, Say, Step, Stop
from ..wire import chunks
from .prompt import THOUGHT, Prompt, Usage
from .rules import (
    Refusal,
    check_called_name,
    check_fields,
    check_function,
    check_value,
    content_parts,
    gpt_version,
)

MAX_TOOLS = 128
MAX_CALL_ID = 40
ROLES = ("system", "developer", "user", "assistant", "tool")
USER_PARTS = ("text", "image_url", "input_audio", "file")
FINISH = {"max_tokens": "length", "refusal": "content_filter"}


def read(body: Json, switches: Switches) -> Prompt:
    check_fields(body, "", ("input", "instructions", "max_output_tokens"), model=str, messages=list)
    if not body["messages"]:
        raise Refusal("Invalid 'messages': empty array.", "messages", "empty_array")
    if body.get("stream_options") and not body.get("stream"):
        raise Refusal("The 'stream_options' parameter is only allowed when 'stream' is enabled.")
    schema = ((body.get("response_format") or {}).get("json_schema") or {}).get("schema")
    prompt = Prompt(body, schema, body.get("reasoning_effort"), switches)
    _read_tools(body, prompt, switches)
    waiting: list[str] = []
    last_user = max((n for n, m in enumerate(body["messages"]) if m.get("role") == "user"), default=-1)
    for number, message in enumerate(body["messages"]):
        path = f"messages[{number}]"
        role = check_fields(message, path, role=str)["role"]
        check_value(role, ROLES, f"{path}.role")
        if role == "tool":
            if check_fields(message, path, tool_call_id=str)["tool_call_id"] not in waiting:
                raise Refusal(
                    "Invalid parameter: messages with role 'tool' must be a response to a preceeding "
                    "message with 'tool_calls'.",
                    f"{path}.role",
                )
            waiting.remove(message["tool_call_id"])
            parts = content_parts(message.get("content"), ["text"], f"{path}.content")
            prompt.add_result(message["tool_call_id"], parts, path)
            continue
        _check_answered(waiting)
        if role == "assistant":
            waiting = _read_assistant(message, prompt, path, open_turn=number > last_user)
        else:
            allowed = USER_PARTS if role == "user" else ("text",)
            prompt.add_message(role, content_parts(message.get("content"), allowed, f"{path}.content"), path)
    _check_answered(waiting)
    return prompt


def _read_tools(body: Json, prompt: Prompt, switches: Switches) -> None:
    tools = body.get("tools")
    if not tools:
        for key in ("tool_choice", "parallel_tool_calls"):
            if key in body:
                raise Refusal(
                    f"Invalid value for '{key}': it is only allowed when 'tools' are specified.", key
                )
        return
    if len(tools) > MAX_TOOLS:
        raise Refusal(
            f"Invalid 'tools': array too long. Expected an array with maximum length {MAX_TOOLS}, "
            f"but got an array with length {len(tools)} instead.",
            "tools",
            "array_above_max_length",
        )
    if gpt_version(prompt.model) >= (5, 6) and prompt.effort != "none":
        raise Refusal(
            f"Function tools with reasoning_effort are not supported for {prompt.model} in "
            "/v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort "
            "to 'none'.",
            "reasoning_effort",
        )
    for index, tool in enumerate(tools):
        path = f"tools[{index}]"
        kind = check_fields(tool, path, ("defer_loading", "allowed_callers"), type=str)["type"]
        check_value(kind, ("function", "custom"), f"{path}.type")
        defined = check_fields(tool, path, (), **{kind: dict})[kind]
        check_function(defined, f"{path}.{kind}")
        if switches.description_limit and len(defined.get("description", "")) > switches.description_limit:
            param = f"{path}.{kind}.description"
            raise Refusal(f"Invalid '{param}': string too long.", param, "string_above_max_length")
        if defined["name"] in prompt.tools:
            raise Refusal(f"Duplicate tool name: '{defined['name']}'.", path)
        prompt.add_tool(defined["name"], kind, defined, path)


def _read_assistant(message: Json, prompt: Prompt, path: str, *, open_turn: bool) -> list[str]:
    """Add the message to the prompt, and return the ids of its calls."""
    calls = message.get("tool_calls")
    if calls == []:
        raise Refusal(f"Invalid '{path}.tool_calls': empty array.", f"{path}.tool_calls", "empty_array")
    if thought := message.get("reasoning_content"):
        prompt.add_reasoning(thought, path)
    elif calls and "deepseek" in prompt.model:
        raise Refusal("The `reasoning_content` in the thinking mode must be passed back to the API.")
    if message.get("content") or not (calls or message.get("refusal")):
        parts = content_parts(message.get("content"), ("text", "refusal"), f"{path}.content")
        prompt.add_message("assistant", parts, path)
    for index, call in enumerate(calls or ()):
        at = f"{path}.tool_calls[{index}]"
        kind = check_fields(call, at, id=str, type=str)["type"]
        text = "input" if kind == "custom" else "arguments"
        made = check_fields(call.get(kind), f"{at}.{kind}", (), **{"name": str, text: str})
        check_called_name(made["name"], f"{at}.{kind}.name")
        if len(call["id"]) > MAX_CALL_ID:
            raise Refusal(f"Invalid '{at}.id': string too long.", f"{at}.id", "string_above_max_length")
        signed = call.get("extra_content") == _signature(made["name"])
        if "gemini" in prompt.model and open_turn and index == 0 and not signed:
            raise Refusal("Function call is missing a thought_signature in functionCall parts.")
        prompt.add_call(call["id"], made["name"], made[text], path)
    return [call["id"] for call in calls or ()]


def _check_answered(waiting: list[str]) -> None:
    if waiting:
        raise Refusal(
            "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
            "'tool_call_id'. The following tool_call_ids did not have response messages: "
            + ", ".join(waiting),
            "messages",
        )


def _signature(name: str) -> Json:
    return {"google": {"thought_signature": digest("thought", name)}}


def completion(prompt: Prompt, steps: Sequence[Step], usage: Usage) -> Json:
    text = "".join(step.text for step in steps if isinstance(step, Say))
    message: Json = {"role": "assistant", "content": text or None, "refusal": None}
    calls = [_call(step, prompt) for step in steps if isinstance(step, Call)]
    finish = "stop"
    if "deepseek" in prompt.model:
        message["reasoning_content"] = THOUGHT
    if calls:
        message["tool_calls"] = calls
        if "gemini" in prompt.model:
            calls[0]["extra_content"] = _signature(calls[0]["function"]["name"])
        else:
            finish = "tool_calls"
    finish = next((FINISH[step.reason] for step in steps if isinstance(step, Stop)), finish)
    before = prompt.tokens
    if text or calls:
        _read_assistant(message, prompt, "response", open_turn=False)
    return {
        "id": new_id("chatcmpl").replace("_", "-"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": prompt.model,
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": finish}],
        "usage": usage._replace(output=prompt.tokens - before).named("prompt", "completion"),
    }


def _call(step: Call, prompt: Prompt) -> Json:
    if prompt.tools.get(step.name, {}).get("type") == "custom":
        return {"id": new_id("call"), "type": "custom", "custom": {"name": step.name, **step.input}}
    function = {"name": step.name, "arguments": dumps(step.input).decode()}
    return {"id": new_id("call"), "type": "function", "function": function}


def events(reply: Json, body: Json) -> Iterator[Json | bytes]:
    head = {key: reply[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    wants_usage = (body.get("stream_options") or {}).get("include_usage")
    head |= {"usage": None} if wants_usage else {}
    [choice] = reply["choices"]

    def chunk(delta: Json, finish: str | None = None) -> Json:
        return head | {"choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]}

    message = choice["message"]
    yield chunk({"role": "assistant", "content": "" if message["content"] else None, "refusal": None})
    for field in ("reasoning_content", "content"):
        for piece in chunks(message.get(field) or ""):
            yield chunk({field: piece})
    for index, call in enumerate(message.get("tool_calls", ())):
        if "gemini" in reply["model"]:
            yield chunk({"tool_calls": [call]})
            continue
        kind = call["type"]
        text = "input" if kind == "custom" else "arguments"
        yield chunk({"tool_calls": [{"index": index, **call, kind: call[kind] | {text: ""}}]})
        for piece in chunks(call[kind][text]):
            yield chunk({"tool_calls": [{"index": index, kind: {text: piece}}]})
    if "deepseek" in reply["model"]:
        yield chunk({}, choice["finish_reason"]) | {"usage": reply["usage"]}
    else:
        yield chunk({}, choice["finish_reason"])
        if wants_usage:
            yield head | {"choices": [], "usage": reply["usage"]}
    yield b"data: [DONE]\n\n"
