"""The reader that makes a turn's log, for reports, metrics and traces, from its events."""

from collections.abc import Callable

from ..core.events import CallFinished, Event, RoundEnded, ScriptEnded, ScriptStarted
from ..gate import Scrubber
from ..gate.audit import cut_values
from ..jsonio import dumps, estimate_tokens
from ..report.turn_log import CallDetails, CallLog, RoundLog, ScriptLog, TurnLog

_LOGGED_CHARS = 2000
_LOGGED_CALLS = 2000


def both_ends(text: str) -> str:
    """Text of a size that a log can keep. The end stays, as a traceback or an error's cause is there."""
    if len(text) <= _LOGGED_CHARS:
        return text
    half = _LOGGED_CHARS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


class LogWriter:
    def __init__(self, log: TurnLog, scrubber: Callable[[], Scrubber]) -> None:
        self._log, self._scrubber = log, scrubber
        self._failures = 0

    def __call__(self, event: Event) -> None:
        log = self._log
        if isinstance(event, RoundEnded):
            log.rounds.append(RoundLog(event.started, event.seconds, event.outcome, len(event.passes)))
            log.passes += event.passes
        elif isinstance(event, CallFinished):
            self._call(event)
        elif isinstance(event, ScriptStarted) and event.code:
            log.scripts.append(ScriptLog(event.id, self._scrubber()(event.code), event.at))
        elif isinstance(event, ScriptEnded) and event.at:
            self._script_end(event)

    def _call(self, call: CallFinished) -> None:
        scrub, arguments = self._scrubber(), call.arguments
        logged = dumps(arguments).decode()
        self._failures += bool(call.error)
        # In a very long turn, the calls that failed are the ones that someone will look for.
        has_details = (self._failures if call.error else len(self._log.calls) + 1) <= _LOGGED_CALLS
        if not has_details:
            arguments = {"_omitted": f"{len(logged):,} characters"}
        elif len(logged) > _LOGGED_CHARS:
            arguments = cut_values(scrub.json(arguments))
        elif scrub(logged) != logged:
            arguments = scrub.json(arguments)
        details = {name: getattr(call, name) for name in CallDetails.__struct_fields__}
        details["error"] = both_ends(scrub(call.error)) if has_details and call.error else ""
        self._log.calls.append(CallLog(call.shown_name, arguments, call.script, call.outcome, **details))

    def _script_end(self, end: ScriptEnded) -> None:
        script = next((script for script in self._log.scripts if script.id == end.id), None)
        if script is None:  # It began in an earlier turn.
            self._log.scripts.append(script := ScriptLog(end.id, "", end.at))
        script.seconds, script.failed = end.at - script.started, end.failed
        script.output = both_ends(self._scrubber()(end.output))
        script.context_tokens = estimate_tokens(end.output)
