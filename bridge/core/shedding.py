"""Making room in the context window, by taking the oldest hidden calls out of the history."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from .. import prompts
from ..jsonio import Json, dumps, estimate_tokens
from ..result import Result
from .blocks import blocks_of, result_of, script_of, script_output
from .events import BlocksReplaced

# About what the API charges for a large image.
_MEDIA_TOKENS = 1600
# A block this small is not worth a pointer.
_POINTER_TOKENS = 80


@dataclass
class Shedding:
    event: BlocksReplaced = field(default_factory=BlocksReplaced)
    # What was taken out. The caller stores these, so that `read_result` finds them.
    results: list[Result] = field(default_factory=list)
    tokens: int = 0


def tokens_in(messages: Iterable[Json]) -> int:
    """About how much of the context these messages take. A script's calls and results take none."""
    of_scripts, total = set(), 0
    for message in messages:
        for block in blocks_of(message):
            if script_of(block):
                of_scripts.add(block.get("id"))
            elif block.get("tool_use_id", "") not in of_scripts:
                total += _tokens(block)
    return total


def shed(messages: list[Json], kept_calls: Collection[str], tokens: int, read_tool: str) -> Shedding:
    """Free about `tokens`, oldest first, from the calls whose ids are not in `kept_calls`.

    Each large result or argument becomes a pointer. If that is far from enough, whole calls go.
    """
    shedding, pairs = Shedding(), _finished_calls(messages, kept_calls)
    for n, (call, result) in enumerate(pairs):
        if shedding.tokens >= tokens:
            return shedding
        pairs[n] = _shorten(shedding, call, result, read_tool)
    if shedding.tokens < tokens // 2:
        _remove(shedding, pairs, tokens, read_tool)
    return shedding


def _finished_calls(messages: list[Json], kept_calls: Collection[str]) -> list[tuple[Json, Json]]:
    calls, pairs = {}, []
    for message in messages:
        for block in blocks_of(message):
            if block["type"].endswith("tool_use"):
                if block.get("id") not in kept_calls and not script_of(block):
                    calls[block.get("id")] = block
            elif block["type"] in ("tool_result", "code_execution_tool_result") and (
                call := calls.get(block.get("tool_use_id"))
            ):
                pairs.append((call, block))
    return pairs


def _shorten(shedding: Shedding, call: Json, result: Json, read_tool: str) -> tuple[Json, Json]:
    def pointer(what: str, whole: Result) -> str:
        shedding.results.append(whole)
        return prompts.shed(what, read_tool, whole.id)

    before = _tokens(call) + _tokens(result)
    if _tokens(result) > _POINTER_TOKENS:
        result = _with_text(result, pointer("this result", _whole(result)))
    if _tokens(call) > 4 * _POINTER_TOKENS:
        arguments = {
            key: pointer("this argument", Result(value if isinstance(value, str) else dumps(value).decode()))
            if estimate_tokens(value) > _POINTER_TOKENS
            else value
            for key, value in call["input"].items()
        }
        call = {**call, "input": arguments}
    if (freed := before - _tokens(call) - _tokens(result)) > 0:
        shedding.event.calls[call["id"]], shedding.event.results[call["id"]] = call, result
        shedding.tokens += freed
    return call, result


def _remove(shedding: Shedding, pairs: list[tuple[Json, Json]], tokens: int, read_tool: str) -> None:
    """Remove whole calls, oldest first.

    The last one stays, with a result that points to the list of them all.
    """
    taken = []
    for call, result in pairs:
        if shedding.tokens >= tokens:
            break
        taken.append((call, result))
        shedding.tokens += _tokens(call) + _tokens(result)
    if taken:
        shedding.tokens -= sum(map(_tokens, taken[-1]))
    if len(taken) < 2:
        return
    rows = [{"tool": call["name"], "input": call["input"], "result": _whole(r).text} for call, r in taken]
    shedding.results.append(index := Result(dumps(rows).decode()))
    for call, _ in taken[:-1]:
        shedding.event.calls[call["id"]] = shedding.event.results[call["id"]] = None
    call, result = taken[-1]
    pointer = prompts.shed(f"this call and the {len(taken) - 1} before it", read_tool, index.id)
    shedding.event.results[call["id"]] = _with_text(result, pointer)


def _whole(result: Json) -> Result:
    return result_of(result) if result["type"] == "tool_result" else Result(script_output(result))


def _with_text(result: Json, text: str) -> Json:
    if result["type"] == "tool_result":
        return {**result, "content": text}
    code = result["content"].get("return_code", 0)
    content = {"type": "code_execution_result", "stdout": text, "stderr": "", "return_code": code}
    return {**result, "content": {**content, "content": []}}


def _tokens(block: Json) -> int:
    if isinstance(source := block.get("source"), dict) and source.get("type") == "base64":
        return _MEDIA_TOKENS
    if isinstance(parts := block.get("content"), list):
        return sum(map(_tokens, parts))
    return estimate_tokens(block)
