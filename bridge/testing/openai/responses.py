"""The Responses API, with its stored responses, conversations and compaction."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from secrets import token_hex

from ...jsonio import Json, dumps
from ..blocks import new_id
from ..switches import Switches
from ..view import Call, Say, Step, Stop
from .items import CALL_TEXT, ID_PREFIXES, Reader, check_reasoning_pairs, kind_of, seal
from .prompt import THOUGHT, Prompt, Usage
from .rules import Refusal, check_fields, gpt_version

LITE = "x-openai-internal-codex-responses-lite"
INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}
CHAT_FIELDS = ("messages", "max_tokens", "max_completion_tokens", "reasoning_effort", "response_format", "n")
# The request's fields that a response repeats, with their defaults.
ECHOED: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "previous_response_id", "reasoning")),
    "background": False,
    "metadata": {},
    "parallel_tool_calls": True,
    "store": True,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
}

Sample = Callable[[Prompt], tuple[Sequence[Step], Usage]]


class Responses:
    def __init__(self, switches: Switches) -> None:
        self._switches = switches
        # Each stored response, with all the items that led to it.
        self._stored: dict[str, tuple[Json, list[Json]]] = {}
        self._items: dict[str, Json] = {}
        self._conversations: dict[str, list[Json]] = {}

    def stored(self, response_id: str) -> tuple[Json, list[Json]]:
        if response_id not in self._stored:
            raise Refusal(f"Response with id '{response_id}' not found.", status=404)
        return self._stored[response_id]

    def delete(self, response_id: str) -> Json:
        self.stored(response_id)
        del self._stored[response_id]
        return {"id": response_id, "object": "response.deleted", "deleted": True}

    def start_conversation(self, body: Json) -> Json:
        conversation_id = new_id("conv")
        self._conversations[conversation_id] = list(body.get("items") or ())
        return {"id": conversation_id, "object": "conversation", "created_at": 0, "metadata": {}}

    def end_conversation(self, conversation_id: str) -> Json:
        self.conversation(conversation_id)
        del self._conversations[conversation_id]
        return {"id": conversation_id, "object": "conversation.deleted", "deleted": True}

    def conversation(self, conversation_id: str) -> list[Json]:
        if conversation_id not in self._conversations:
            raise Refusal(f"Conversation with id '{conversation_id}' not found.", status=404)
        return self._conversations[conversation_id]

    def count_tokens(self, body: Json, headers: Mapping[str, str]) -> Json:
        reader, _, _ = self._read(body, headers)
        return {"object": "response.input_tokens", "input_tokens": reader.prompt.tokens}

    def compact(self, body: Json, headers: Mapping[str, str], sample: Sample) -> Json:
        reader, earlier, new = self._read(body, headers)
        summary, usage = _summarize(reader.prompt, sample)
        kept = [_as_listed(item) for item in [*earlier, *new] if item.get("role") == "user"]
        head = {"id": new_id("resp"), "object": "response.compaction", "created_at": int(time.time())}
        return head | {"output": [*kept, summary], "usage": usage.named("input", "output")}

    def create(self, body: Json, headers: Mapping[str, str], sample: Sample) -> Json:
        reader, earlier, new = self._read(body, headers)
        prompt = reader.prompt
        output: list[Json] = []
        usage, stop = Usage(), None
        limits = [rule.get("compact_threshold") or 0 for rule in body.get("context_management") or ()]
        triggered = prompt.summarizing
        if triggered or any(0 < limit < prompt.tokens for limit in limits):
            summary, usage = _summarize(prompt, sample)
            output.append(summary)
        while not triggered:
            steps, billed = sample(prompt)
            before, items = prompt.tokens, _items_for(steps, reader)
            for item in items:
                reader.read(item, "response")
            output += items
            usage = usage.plus(billed._replace(output=prompt.tokens - before))
            stop = next((INCOMPLETE[step.reason] for step in steps if isinstance(step, Stop)), None)
            if stop or not items or items[-1]["type"] != "tool_search_output":
                break
        response = {
            "id": new_id("resp"),
            "object": "response",
            "created_at": int(time.time()),
            "status": "incomplete" if stop else "completed",
            "error": None,
            "incomplete_details": {"reason": stop} if stop else None,
            "model": body["model"],
            "output": output,
            **{key: default if body.get(key) is None else body[key] for key, default in ECHOED.items()},
            "usage": usage.named("input", "output"),
        }
        if conversation_id := _conversation_id(body):
            response["conversation"] = {"id": conversation_id}
            self._conversations[conversation_id] += [*new, *output]
        if response["store"] and self._switches.record:
            self._stored[response["id"]] = response, [*earlier, *new]
            self._items.update((item["id"], item) for item in output)
        return response

    def _read(self, body: Json, headers: Mapping[str, str]) -> tuple[Reader, list[Json], list[Json]]:
        """The request as it was read, the items that the server held for it, and its own items."""
        check_fields(body, "", CHAT_FIELDS, model=str)
        check_fields(body.get("stream_options") or {}, "stream_options", ["include_usage"])
        if LITE in headers and body.get("tools") and not self._switches.tools_beside_lite:
            raise Refusal("Responses Lite takes tools only in an `additional_tools` item.", "tools")
        earlier, given = self._earlier(body), body.get("input")
        if isinstance(given, str):
            given = [{"role": "user", "content": given}]
        if not (given or earlier):
            raise Refusal("Missing required parameter: 'input'.", "input", "missing_required_parameter")
        new = [self._resolve(check_fields(item, f"input[{n}]")) for n, item in enumerate(given or ())]
        items = [*earlier, *new]
        if body.get("store") is not False or self._switches.pairs_unstored_reasoning:
            check_reasoning_pairs(items)
        if any(kind_of(item) == "compaction_trigger" for item in new[:-1]):
            raise Refusal("A `compaction_trigger` item must be the last of the input.", "input")
        schema = ((body.get("text") or {}).get("format") or {}).get("schema")
        effort = (body.get("reasoning") or {}).get("effort")
        reader = Reader(Prompt(body, schema, effort, self._switches))
        reader.read_tools(body.get("tools") or [], "tools")
        if body.get("instructions"):
            reader.prompt.add_message("system", [{"text": body["instructions"]}], "instructions")
        for number, item in enumerate(items, -len(earlier)):
            if number >= 0 or kind_of(item) != "compaction_trigger":
                reader.read(item, f"input[{number}]")
        reader.check_answered()
        if reader.deferred and not reader.search:
            raise Refusal("Deferred tools require a `tool_search` tool.", "tools")
        return reader, earlier, new

    def _earlier(self, body: Json) -> list[Json]:
        previous, conversation_id = body.get("previous_response_id"), _conversation_id(body)
        if previous and conversation_id:
            raise Refusal(
                "Mutually exclusive parameters: 'previous_response_id' and 'conversation'.",
                code="mutually_exclusive_parameters",
            )
        if not previous:
            return list(self.conversation(conversation_id)) if conversation_id else []
        if previous not in self._stored:
            raise Refusal(
                f"Previous response with id '{previous}' not found.",
                "previous_response_id",
                "previous_response_not_found",
            )
        response, before = self._stored[previous]
        return [*before, *response["output"]]

    def _resolve(self, item: Json) -> Json:
        kind = kind_of(item)
        if kind != "item_reference" and (kind != "reasoning" or item.get("encrypted_content")):
            return item
        if item.get("id") not in self._items:
            raise Refusal(
                f"Item with id '{item.get('id')}' not found. Items are not persisted when `store` is set "
                "to false.",
                "input",
                status=404,
            )
        return self._items[item["id"]]


def _conversation_id(body: Json) -> str | None:
    named = body.get("conversation")
    return named["id"] if isinstance(named, dict) else named


def _as_listed(message: Json) -> Json:
    content = message["content"]
    parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
    return {"id": new_id("msg"), "type": "message", "status": "completed", "role": "user", "content": parts}


def _summarize(prompt: Prompt, sample: Sample) -> tuple[Json, Usage]:
    prompt.summarizing = True
    steps, usage = sample(prompt)
    prompt.summarizing = False
    text = "".join(step.text for step in steps if isinstance(step, Say))
    item = {"id": new_id("cmp"), "type": "compaction", "encrypted_content": seal(text)}
    return item, usage._replace(output=len(text) // 4)


def _items_for(steps: Sequence[Step], reader: Reader) -> list[Json]:
    """The output of one pass. GPT-5 and later reason first, unless the effort is `none`."""
    phase = "commentary" if any(isinstance(step, Call) for step in steps) else "final_answer"
    items: list[Json] = []
    for step in steps:
        if isinstance(step, Say):
            part = {"type": "output_text", "annotations": [], "logprobs": [], "text": step.text}
            items.append({"type": "message", "role": "assistant", "content": [part], "phase": phase})
        elif isinstance(step, Call):
            items += _call_items(step, reader)
    items = [item | {"status": "completed"} for item in items]
    reasons = gpt_version(reader.prompt.model) >= (5, 0) and reader.prompt.effort != "none"
    if items and reasons:
        items.insert(0, {"type": "reasoning", "encrypted_content": seal(THOUGHT), "summary": []})
    stem = token_hex(12) + ("r" if reasons else "n")
    return [{"id": f"{ID_PREFIXES.get(i['type'], 'ts')}_{stem}{n}", **i} for n, i in enumerate(items)]


def _call_items(call: Call, reader: Reader) -> list[Json]:
    """A custom tool's text is the call's `input` argument. A search on the server is answered at once."""
    if call.name == "tool_search" and reader.search:
        search = {"type": "tool_search_call", "arguments": call.input}
        if reader.search.get("execution") == "client":
            return [search | {"call_id": new_id("call"), "execution": "client"}]
        words = re.findall(r"[\w-]+", dumps(list(call.input.values())).decode())
        found = [tool for tool in reader.deferred if any(word in tool["name"] for word in words)]
        served = {"call_id": None, "execution": "server"}
        return [search | served, {"type": "tool_search_output", "tools": found, **served}]
    namespace, _, name = call.name.rpartition(".")
    custom = reader.prompt.tools.get(call.name, {}).get("type") == "custom"
    kind = "custom_tool_call" if custom else "function_call"
    text = call.input["input"] if custom else dumps(call.input).decode()
    item = {"type": kind, "call_id": new_id("call"), "name": name, CALL_TEXT[kind]: text}
    return [item | {"namespace": namespace} if namespace else item]
