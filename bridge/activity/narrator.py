"""The reader that turns a turn's events into steps."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from ..core import events as e
from ..core.blocks import CODE_TOOLS, references, script_output
from ..gate import ApprovalRequest, CallContext, Progress, Scrubber
from ..gate.approvals import Ask
from ..gate.audit import cut_values
from ..jsonio import Json, dumps
from ..report.step import Kind, Step, clipped, quoted
from ..tools.builtin import SEARCH

RESULT_CHARS = 300
# This many writes are shown one by one. Later ones are counted by tool, as reads are.
_WRITES_SHOWN = 50
# Counts and progress are reported this often at first, and less often the longer a turn has run.
_SECONDS_BETWEEN = 2.0
# A call that takes this long is named while it runs.
_SLOW_CALL_SECONDS = 10.0
_NAMES_SHOWN = 5
_CODE_CHARS = 2000
_WRITE_OUTCOMES = {
    "ok": "Wrote with",
    "error": "Failed to write with",
    "replayed": "Did not repeat",
    "unknown_outcome": "May have written with",
}
# For a tool that may only have read.
_UNLABELLED_OUTCOMES = _WRITE_OUTCOMES | {
    "ok": "Ran",
    "error": "Failed to run",
    "unknown_outcome": "May have run",
}


@dataclass(slots=True)
class _Fold:
    """The calls to one tool that have not been told yet."""

    # The first that failed, or else the first.
    example: e.CallFinished
    count: int = 0
    failed: int = 0


class Narrator:
    def __init__(self, steps: list[Step], scrubber: Callable[[], Scrubber]) -> None:
        """It adds to `steps`, and tells each of its `listeners`."""
        self.steps, self._scrubber = steps, scrubber
        self.listeners: list[Callable[[Step], None]] = []
        self._folds: dict[str, _Fold] = {}
        self._folded_since = self._progress_at = 0.0
        self._writes = 0
        # The scripts whose start or end has been told, and the tools that were found or slow.
        self._told: set[tuple[str, str]] = set()
        self._found: list[str] = []

    def __call__(self, event: e.Event) -> None:
        if isinstance(event, e.CallFinished):
            self._call(event)
        elif isinstance(event, e.ScriptStarted) and event.code:
            self._script_started(event.id, event.code)
        elif isinstance(event, e.ScriptEnded):
            self._script_ended(event.id, event.output, failed=event.failed)
        elif isinstance(event, e.ToolsFound):
            self._found += self._new_tools(event.tools)
        elif isinstance(event, e.CallAnswered) and not event.script and self._folds:
            self._folded_since = 0  # The model reads them next.
        elif isinstance(event, e.ResultsSent) and not self._folded_since:
            self.flush()

    def see(self, block: Json) -> None:
        """Tell of the API's own scripts and searches as they stream. Their events come after the answer."""
        kind = block["type"]
        if kind == "server_tool_use" and block["name"] in CODE_TOOLS:
            self._script_started(block["id"], str(block["input"].get("code") or block["input"]))
        elif kind.endswith("code_execution_tool_result"):
            failed = block["content"].get("return_code", 0) != 0 or "error_code" in block["content"]
            self._script_ended(block["tool_use_id"], script_output(block), failed=failed)
        elif kind == "tool_search_tool_result":
            self._found += self._new_tools(references(block))
            self._tell_found()

    def hearing(self, context: CallContext) -> CallContext:
        """`context`, with its slow calls, their progress and their waits for approval told as steps."""

        def progress(call: str, report: Progress) -> None:
            self._progress(report)
            if context.progress:
                context.progress(call, report)

        return replace(
            context, progress=progress, ask=partial(self._ask, context.ask), while_sent=self._timing
        )

    def file(self, name: str, data: bytes, url: str) -> None:
        size = f"{len(data):,} byte{'s' * (len(data) != 1)}"
        self._tell("file", f"File {quoted(name)} ({size}): {url}", result=name, url=url)

    def file_not_kept(self, file_id: str, why: str) -> None:
        self._tell("file", f"The container's file {quoted(file_id)} was not copied: {quoted(why)}", failed=1)

    def flush(self) -> None:
        """Tell the calls that are still being counted."""
        folds, self._folds = self._folds, {}
        if folds:
            self._tell_found()
        for fold in folds.values():
            call, times = fold.example, f" {fold.count:,} times" * (fold.count > 1)
            if fold.count == 1:
                self._tell_call("calls", "Failed to call" if fold.failed else "Called", call)
            else:
                verb = "Called the write" if call.is_write and not call.is_unlabelled else "Called"
                text = f"{verb} {self._quote(call.shown_name)}{times}"
                if fold.failed:
                    text += f", {fold.failed:,} failed: {self._quote(call.error)}"
                about: Json = self._about(call)
                about |= {"arguments": {}, "count": fold.count, "failed": fold.failed}
                self._add(Step("calls", text, time.time(), **about))

    def _call(self, call: e.CallFinished) -> None:
        if call.server == "client" and not call.decision:
            return  # The client ran it, and shows it itself.
        if call.name == SEARCH and call.server == "bridge":
            self._search(call)
        elif call.is_write and self._writes < _WRITES_SHOWN:
            self._writes += 1
            self.flush()
            self._tell_found()
            verbs = _UNLABELLED_OUTCOMES if call.is_unlabelled else _WRITE_OUTCOMES
            self._tell_call("write", verbs.get(call.outcome, "Did not run"), call)
        else:
            if not self._folds:
                self._folded_since = time.time()
            fold = self._folds.get(call.name) or self._folds.setdefault(call.name, _Fold(call))
            if call.error and not fold.failed:
                fold.example = call
            fold.count, fold.failed = fold.count + 1, fold.failed + bool(call.error)
            if self._folded_since and self._is_due(self._folded_since):
                self.flush()

    def _search(self, call: e.CallFinished) -> None:
        names = call.head.split(", ") if call.head else []
        self._new_tools(names)
        text = f"Searched for {self._quote(str(call.arguments.get('query')))}: {self._list(names)}"
        self._tell("search", text, **self._about(call))

    def _new_tools(self, names: Iterable[str]) -> list[str]:
        new = [name for name in names if ("tool", name) not in self._told]
        self._told.update(("tool", name) for name in new)
        return new

    def _tell_found(self) -> None:
        """Tools that were loaded without a search of ours are named when work begins."""
        if names := self._found:
            self._found = []
            result = clipped(", ".join(names), RESULT_CHARS)
            self._add(Step("search", f"Found {self._list(names)}", time.time(), SEARCH, result=result))

    def _script_started(self, script: str, code: str) -> None:
        if ("start", script) not in self._told:
            self._told.add(("start", script))
            lines = len(code.strip().splitlines())
            arguments = {"code": clipped(self._scrubber()(code), _CODE_CHARS)}
            self._tell(
                "script", f"Running a script of {lines:,} line{'s' * (lines != 1)}", arguments=arguments
            )

    def _script_ended(self, script: str, output: str, *, failed: bool) -> None:
        if ("end", script) not in self._told:
            self._told.add(("end", script))
            output = self._scrubber()(output).strip()
            text = "The script failed" if failed else "The script finished"
            self._tell("script_end", text, result=clipped(output, RESULT_CHARS), failed=int(failed))

    @contextmanager
    def _timing(self, tool: str) -> Iterator[None]:
        timer = asyncio.get_running_loop().call_later(_SLOW_CALL_SECONDS, self._slow_call, tool)
        try:
            yield
        finally:
            timer.cancel()

    def _slow_call(self, tool: str) -> None:
        if ("slow", tool) not in self._told:
            self._told.add(("slow", tool))
            self._tell("progress", f"Waiting for {self._quote(tool)}")

    def _progress(self, report: Progress) -> None:
        if self._is_due(self._progress_at):
            self._progress_at = time.time()
            amount = f"{report.done:,.10g}" + (f" of {report.total:,.10g}" if report.total else "")
            said = f": {quoted(report.message)}" if report.message else ""
            self._tell("progress", f"Progress {amount}{said}")

    async def _ask(self, ask: Ask | None, request: ApprovalRequest) -> bool | tuple[bool, str] | None:
        arguments = cut_values(request.arguments)
        text = (
            f"Waiting {max(request.expires - time.time(), 0):.0f} s for approval of {quoted(request.tool)}"
            f"{_with(arguments)}. To answer: `ptc-bridge approve {request.id}`, or add `--deny`"
        )
        self._tell("approval", text, tool=request.tool, arguments=arguments, url=f"/approvals/{request.id}")
        return await ask(request) if ask else None

    def _is_due(self, since: float) -> bool:
        now = time.time()
        return now - since >= max(_SECONDS_BETWEEN, (now - self.steps[0].at) / 10 if self.steps else 0)

    def _tell_call(self, kind: Kind, verb: str, call: e.CallFinished) -> None:
        about = self._about(call)
        why = f": {self._quote(call.error)}" if call.error else ""
        text = f"{verb} {self._quote(call.shown_name)}{_with(about['arguments'])}{why}"
        self._add(Step(kind, text, time.time(), failed=int(bool(call.error)), **about))

    def _about(self, call: e.CallFinished) -> Json:
        scrub = self._scrubber()
        # A script may pass anything as a call's arguments.
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        return {
            "tool": clipped(scrub(call.shown_name), RESULT_CHARS),
            "server": call.server,
            "arguments": cut_values(scrub.json(arguments)),
            "result": clipped(scrub(call.head), RESULT_CHARS),
        }

    def _quote(self, text: str) -> str:
        return quoted(self._scrubber()(text))

    def _list(self, names: list[str]) -> str:
        more = f" and {len(names) - _NAMES_SHOWN:,} more" * (len(names) > _NAMES_SHOWN)
        return ", ".join(map(quoted, names[:_NAMES_SHOWN])) + more or "no tool found"

    def _tell(self, kind: Kind, text: str, **about: Any) -> None:
        self.flush()
        self._tell_found()
        self._add(Step(kind, text, time.time(), **about))

    def _add(self, step: Step) -> None:
        self.steps.append(step)
        for listener in self.listeners:
            listener(step)


def _with(arguments: Json) -> str:
    return f" {quoted(dumps(arguments).decode(), 200)}" if arguments else ""
