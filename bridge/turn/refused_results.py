"""Replacing a hidden result that the API refuses. The client cannot see it, so it could never mend it."""

from .. import prompts
from ..core.blocks import blocks_of, references, result_of, script_of, text_block
from ..core.events import BlocksReplaced
from ..formats.base import Cause, UpstreamError
from ..jsonio import Json
from ..result import Result
from ..tools.builtin import READ
from .prepare import close_scripts, rebuild_history
from .turn import Turn

_FILES = ("image", "document")


async def remove_refused_files(turn: Turn, error: UpstreamError) -> bool:
    """Remove the files that the API refused from hidden results. False if the file is the client's own."""
    if Cause.TOO_MANY_FILES in error.cause:
        return await remove_oldest_files(turn)
    hidden, named = [result for result in _hidden_results(turn) if _has_files(result)], _named(turn, error)
    # The API's path may count the blocks in its own way, so it is trusted only where it leads to a file.
    if named and (named["type"] in _FILES or _has_files(named)):
        return await _replace(turn, [result for result in hidden if result is named], files_only=True)
    return await remove_unread_files(turn) or await _replace(turn, hidden, files_only=True)


async def remove_oldest_files(turn: Turn) -> bool:
    """Remove the older half of the hidden files at once, since each removal breaks the prompt cache."""
    hidden = [result for result in _hidden_results(turn) if _has_files(result)]
    return await _replace(turn, hidden[: (len(hidden) + 1) // 2], files_only=True)


async def remove_unread_files(turn: Turn) -> bool:
    """Remove the hidden files that are being sent for the first time.

    The API has accepted the others before.
    """
    messages = turn.state.messages()
    since = max((n for n, message in enumerate(messages) if message["role"] == "assistant"), default=0)
    unread = {block.get("tool_use_id") for message in messages[since:] for block in blocks_of(message)}
    results = [r for r in _hidden_results(turn) if r["tool_use_id"] in unread and _has_files(r)]
    return await _replace(turn, results, files_only=True)


async def remove_named_result(turn: Turn, error: UpstreamError) -> bool:
    """Replace the hidden result that the error points to, unless it has been replaced already."""
    named = _named(turn, error)
    results = [
        result
        for result in _hidden_results(turn)
        if result is named and result["tool_use_id"] not in turn.state.replaced.results
    ]
    return await _replace(turn, results, files_only=False)


def _hidden_results(turn: Turn) -> list[Json]:
    """The results of the model's own calls to our tools, oldest first. Search results are not among them."""
    seen = {block.get("id") for message in turn.request.messages for block in blocks_of(message)}
    blocks = [block for message in turn.state.messages() for block in blocks_of(message)]
    ours = {block["id"] for block in blocks if block["type"] == "tool_use" and not script_of(block)} - seen
    return [
        b for b in blocks if b["type"] == "tool_result" and b["tool_use_id"] in ours and not references(b)
    ]


def _has_files(block: Json) -> bool:
    return block["type"] == "tool_result" and any(part["type"] in _FILES for part in blocks_of(block))


def _named(turn: Turn, error: UpstreamError) -> Json | None:
    if error.place is None:
        return None
    number, index = error.place
    blocks = [block for message in turn.state.messages()[number : number + 1] for block in blocks_of(message)]
    return blocks[index] if index < len(blocks) else None


async def _replace(turn: Turn, results: list[Json], *, files_only: bool) -> bool:
    if not results:
        return False
    event, read_tool = BlocksReplaced(), turn.offer.plan.names[READ]
    removed: list[Result] = []
    for result in results:
        removed.append(whole := result_of({**result, "is_error": False}))
        kept = [part for part in blocks_of(result) if files_only and part["type"] not in _FILES]
        told = (prompts.files_refused if files_only else prompts.result_refused)(read_tool, whole.id)
        event.results[result["tool_use_id"]] = {**result, "content": [*kept, text_block(told)]}
    await turn.session.results.keep(removed)
    if turn.state.transcript.running:
        await close_scripts(turn, prompts.CALL_AGAIN)
    turn.events.add(event)
    await rebuild_history(turn)
    return True
