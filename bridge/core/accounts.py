"""Telling the model what its writes did, where a script's own output may not."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from .. import prompts
from ..jsonio import Json, digest, dumps
from ..result import Result
from .calls import RUNNING, WITH_CLIENT, ScriptAccount
from .events import CallsClosed, Event, ScriptEnded, Write, WriteFinished
from .state import TurnState

# A long list shows its start and, at more length, its end: that is where the script stopped.
_FIRST, _LAST = 10, 40
_CHARS = 300
_NOTES = 20
# A shorter error, such as "failed", could be part of an ordinary value.
_TELLING_ERROR_CHARS = 16


@dataclass
class Report:
    """Words for the model. The caller stores `cited`, so that `read_result` finds each id in them."""

    parts: list[str] = field(default_factory=list)
    cited: list[Result] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "\n".join(self.parts)

    def add_writes(self, heading: str, writes: Sequence[Write], *, dated: bool = False) -> None:
        """Failed ones are listed apart, since they may not have been made. So are another person's."""
        others = [(w.name, w.shown, w.result, prompts.when(w.at)) for w in writes if w.shown is not None]
        self.add_list(prompts.MAY_BE_ANOTHERS, others)
        own = [write for write in writes if write.shown is None]
        entries = [(w.name, w.arguments, w.result, prompts.when(w.at) if dated else "") for w in own]
        self.add_list(heading, [entry for entry in entries if not _is_error(entry[2])])
        self.add_list(prompts.FAILED_EARLIER, [entry for entry in entries if _is_error(entry[2])])

    def add_list(self, heading: str, entries: Sequence[tuple[str, Json, Result | None, str]]) -> None:
        """Each entry is a tool, its arguments, its result if that is known, and when it was called."""
        if not entries:
            return
        self.parts.append(heading)
        if len(entries) <= _FIRST + _LAST:
            self.parts += [self._line(*entry) for entry in entries]
            return
        rows = [{"tool": n, "arguments": a, "result": r and clip(r.text)} for n, a, r, _ in entries]
        self.cited.append(whole := Result(dumps(rows).decode()))
        self.parts += [
            *(self._line(*entry) for entry in entries[:_FIRST]),
            prompts.middle_of_list(len(entries) - _FIRST - _LAST, len(entries), whole.id),
            *(self._line(*entry) for entry in entries[-_LAST:]),
        ]

    def _line(self, name: str, arguments: Json, result: Result | None, when: str) -> str:
        outcome = clip(result.text) if result else "may have run"
        if result and (len(result.text) > _CHARS or result.media):
            self.cited.append(result)
            outcome += f" (whole under id {result.id})"
        return f"- {name}({clip(dumps(arguments).decode())}){when and ' '}{when}: {outcome}"


def _is_error(result: Result | None) -> bool:
    return result is not None and result.is_error


def clip(text: str) -> str:
    return text if len(text) <= _CHARS else f"{text[:_CHARS]}…"


def script_report(account: ScriptAccount | None, output: str, *, stopped: bool) -> Report:
    """What the model must know besides `output`. `stopped` is whether the script did not reach its end."""
    report = Report()
    if account is None:
        return report
    sent = account.writes if stopped or account.was_hindered else []
    report.add_writes(prompts.ALREADY_MADE, [write for write in sent if not _is_error(write.result)])
    recorded = [(w.name, w.arguments, Result(f"recorded {prompts.when(w.at)}"), "") for w in account.replayed]
    report.add_list(prompts.NOT_RUN_AGAIN, recorded)
    failed = [call for call in account.remarks if call.is_write and call.error]
    printed = Counter(_message(call.error) for call in failed)
    rejected = [write for write in sent if _is_error(write.result)]
    if rejected or any(not error or output.count(error) < times for error, times in printed.items()):
        # A client's answer has no remark yet if a new message stops the script that waited for it.
        known = {digest(call.name, call.arguments) for call in failed}
        unnoted = [w for w in rejected if digest(w.name, w.arguments) not in known]
        entries = [(w.name, w.arguments, w.result, "") for w in unnoted]
        report.add_list(
            prompts.FAILED_WRITES, [*((c.name, c.arguments, Result(c.error), "") for c in failed), *entries]
        )
    lines = dict.fromkeys(line for call in account.remarks for line in call.note.splitlines())
    notes = [line for line in lines if line not in output]
    if len(notes) > _NOTES:
        report.cited.append(whole := Result("\n".join(notes)))
        notes[_NOTES:] = [prompts.more_notes(len(notes), whole.id)]
    report.parts += notes
    return report


def closing_events(state: TurnState, report: Report, spare: Collection[str] = ()) -> Iterator[Event]:
    """The events that end every open call, so that any message may follow. Apply each as it comes."""
    scripts = [*state.transcript.running, *(call.id for call in state.unanswered if call.id in state.scripts)]
    scripts += filter(None, [state.paused_script])
    for call in list(state.calls.values()):
        if call.write and call.state in (RUNNING, WITH_CLIENT):
            yield WriteFinished(call.id, None)
    direct = [call.write for call in state.unanswered if call.write and not call.script]
    for script in dict.fromkeys(script for script in scripts if script not in spare):
        told = script_report(state.scripts.get(script), "", stopped=True)
        undone = [] if script in state.transcript.running else [prompts.CHANGES_UNDONE]
        report.parts += [prompts.SCRIPT_INTERRUPTED, *undone, *told.parts]
        report.cited += told.cited
        yield ScriptEnded(script, failed=True, interrupted=True)
    report.add_writes(prompts.ALREADY_MADE, direct)
    yield CallsClosed(report.text or prompts.CALL_INTERRUPTED, list(spare))


def call_with_error_in(arguments: Json, account: ScriptAccount | None) -> str | None:
    """The tool of this script whose error text is among these arguments, if there is one."""
    errors = {_mark_of(call.error): call.name for call in account.remarks if call.error} if account else {}
    texts = list(strings_in(arguments)) if errors else []
    for mark, name in errors.items():
        # The script may have put it into JSON text of its own.
        escaped = dumps(mark).decode()[1:-1]
        if any(mark in text or escaped in text for text in texts):
            return name
    return None


def _message(error: str) -> str:
    return error.removeprefix("Error:").strip()


def _mark_of(error: str) -> str:
    line = _message(error).partition("\n")[0]
    return line if len(line) >= _TELLING_ERROR_CHARS else error.strip()


def strings_in(value: object) -> Iterable[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from strings_in(part)
