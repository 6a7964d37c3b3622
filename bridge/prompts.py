"""The bridge's words to the model: the descriptions of its own tools, and its notes and advice.

Only the message of an error, and the notation of tables and stubs, are written where they arise.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from .config.models import MB, Limits
from .jsonio import dumps
from .redaction_mark import REDACTED

# The bridge's own tools

_ONE_SCRIPT = "Do the whole job in one script, with asyncio.gather for independent calls."
# It is short, as it is loaded only once it has been paid for.
RUN_PYTHON_FOR_CLIENT = (
    "Run Python that calls your loaded mcp__* tools (write - as _): `await name({...})` returns a str. "
    "Use it for many calls, with asyncio.gather, or large results. You see only what you print. "
    "Standard library only; none of the user's files."
)


def read_result(page: int) -> str:
    return f"Get all of a cut result or image by id. A direct call with an offset gets {page:,} characters."


def search_tools(overview: str, runner: str | None) -> str:
    use = f"load them to call from {runner}" if runner else "load them"
    advice = f" {_ONE_SCRIPT}" if runner == "code_execution" else ""
    return (
        f"Find tools by keywords or exact names, and {use}. `NAME*` lists a server's tools. "
        f"Search before you say that you cannot do something.{advice}\n{overview}"
    )


def run_python(limits: Limits) -> str:
    return (
        "Run Python that calls tools: `await name({...})` returns a str or raises ToolError. "
        f"{_ONE_SCRIPT} You see only what you print, so print only what you need. "
        "`list_resources({})` and `read_resource({server, uri})` reach MCP resources. "
        "Variables last between runs. Standard library only (no pandas or numpy), and no network. "
        "Attachments and binary results are in /inputs; write files for the user to /outputs. "
        f"Limits: {limits.script_cpu_seconds:g} s of CPU, {limits.script_memory_bytes // MB} MB, "
        f"{limits.script_calls} calls. Tasks left unfinished are cancelled."
    )


def run_python_on_results(read_tool: str) -> str:
    return (
        f'Run Python to query a cut result: `await {read_tool}({{"id": ...}})` returns its original text. '
        "You see only what you print. It has the standard library, and none of your other tools or files."
    )


def also_callable(names: str) -> str:
    return f"It can also call your tools {names}."


# Searches, and tools that the default policy holds back

ALREADY_LOADED = "Already loaded: "
UNKNOWN_NAMES = "Not among the tools that a search can find: "
MORE_MATCHES = "More matches, which a search by name loads: "
TOOLS_OF_GROUP = "Tools, which a search by name loads: "
HELD_BACK_SERVERS = "Held back as not read-only, until the user starts ptc-bridge with --allow 'SERVER__*': "


def not_connected(servers: str) -> str:
    return f"These servers are not connected: {servers}. `ptc-bridge doctor` tells the user why."


def held_back(name: str) -> str:
    return (
        f"{name} exists, but it is held back: by default only read-only tools run. "
        f"Tell the user that ptc-bridge lets it in with --allow '{name}'."
    )


def held_back_matches(names: str, first: str) -> str:
    return (
        f"Held back, as by default only read-only tools run: {names}. If the job needs one, tell "
        f"the user that ptc-bridge lets it in with --allow, such as --allow '{first}'."
    )


# Secrets

REDACTION = (
    f"ptc-bridge replaced a secret in this result with {REDACTED}. The source still has the real value. "
    "A call that holds that mark is refused, so change only the parts around it."
)
SECRET_FILE = "ptc-bridge left a file out of this result, because it holds a secret."


def holds_redaction_mark(name: str) -> str:
    return (
        f"{name} did not run: its arguments hold {REDACTED}, which stands for a secret that ptc-bridge hid "
        "from you, and would overwrite the real value. Change only the parts around it, or leave it to the "
        "user."
    )


# Parts of a result that are not shown


JSON_LINES = "JSON lines, shown as a list:\n"


def unusual_lines(*, are_all: bool) -> str:
    return (
        f"Unusual lines from that part follow. It {'has no more like them' if are_all else 'may have more'}."
    )


def preview_of(kind: str, chars: int, *, is_framed: bool) -> str:
    frame = ", with the words around it" * is_framed
    return f"A preview of {kind} of {chars:,} characters{frame}."


def members_left_out(count: int, total: int, unusual: int, *, are_all: bool) -> str:
    others = "no others are like them" if are_all else "others may too"
    picked = f". The next {unusual} stand out among them, and {others}" * bool(unusual)
    return f"{count:,} more of {total:,}{picked}"


def characters_left_out(start: int, end: int, total: int) -> str:
    return f"{end - start:,} of {total:,} characters are left out here, from offset {start}"


def lines_left_out(count: int) -> str:
    return f"{count:,} lines are left out here"


def next_page(total: int, offset: int) -> str:
    return f"Of {total:,} characters. Go on with offset {offset}."


def media_pointer(kinds: str, read_tool: str, result_id: str) -> str:
    return f'[{kinds}: to see it, call {read_tool} directly with id "{result_id}"]'


def data_pointer(kinds: str, read_tool: str, result_id: str, numbers: list[int]) -> str:
    more = f", and so on up to #{numbers[-1]}" if numbers[1:] else ""
    file_id = f"{result_id}#{numbers[0]}"
    return f'[{kinds}: not viewable. In code, {read_tool} gives its base64 for "{file_id}"{more}]'


def files_not_shown(first: int, last: int, read_tool: str, result_id: str) -> str:
    ids = f'"{result_id}#{first}" to "{result_id}#{last}"'
    return f"Files {first} to {last} are not shown. {read_tool} shows each, with the ids {ids}."


def file_may_not_show(subject: str, read_tool: str, file_id: str) -> str:
    return f'{subject} may not be shown. In code, {read_tool} gives its base64 for "{file_id}".'


def file_changed(subject: str, change: str, read_tool: str, file_id: str, parts: int) -> str:
    ids = f'"{file_id}.1" to "{file_id}.{parts}"'
    return f"{subject} is {change}. {read_tool} shows it in parts, with the ids {ids}."


# Calls, scripts and retries

NO_MATCH = (
    "No tool matches. Try other words, in the language of the tools (usually English): "
    "what the tool does, or the service that it belongs to."
)
WRITES = "Writes."
ASKS = "May wait for approval."
SAVE_SCRIPT = (
    "Keep a Python script as the tool scripts__NAME, for this user's later conversations. `code` must define "
    "`async def main(...)` with typed arguments and a docstring that says when to use it. It calls tools as "
    "`await name({...})`, and returns its result. Empty `code` deletes the script."
)
ATTACHED = "Scripts can open the attachments: "
NO_OUTPUT = "(The script printed nothing.)"
VARIABLES_LOST = "The variables of earlier scripts are gone."
WORK_MISSING = (
    "Any scripts or calls behind some of your earlier replies may be missing from this history, with their "
    "results. That does not mean that they did not run."
)
CHANGES_UNDONE = "Its changes to variables are gone: they are as they were before it."
CONTAINER_LOST = "The variables of earlier scripts are gone, and their files too: the container is a new one."

NOT_KEPT = "The rest could not be kept, so ask for less."

CALL_INTERRUPTED = "The call was interrupted."
SCRIPT_INTERRUPTED = "The script was interrupted."
SCRIPT_LOST = f"The script's sandbox was lost, and its output with it. {CHANGES_UNDONE}"
CONTAINER_GONE = "Its container was lost, so the variables of earlier scripts are gone."
CALL_AGAIN = "Make that call again if you still need it."
ENGINE_CHANGED = "Scripts now run elsewhere, so use the tools that you are offered now."
RESULTS_TOO_LARGE = "Its tool results were too large to send. Ask the tools for less."
GO_ON = "Your reply was cut off here. Go on with it."
AT_LIMIT = "This reply has reached its limit of steps. Answer with what you have."

INVALID_ARGUMENTS = "The call was not run, because its arguments are cut off or are not valid JSON."
TOO_LATE = "The call did not finish in time, and was cancelled. It may have run."
MAY_HAVE_RUN = "This call was cut off, and may have run. Check before you repeat it."
UNANSWERED = "The client gave no result for this call. It may have run."
NEW_MESSAGE = "This call was not made, because a new message has arrived. Read that first."
TAKEN_OVER = "This call was not made, because a retry of this request has taken over."

ALREADY_MADE = "These calls were already made, so do not make them again:"
NOT_RUN_AGAIN = (
    "These calls were not run again. Each got the result that was recorded when it first ran, which may "
    "be out of date. If one must really run again, call it once more:"
)
FAILED_WRITES = "These calls of the script failed or were refused, whatever it printed:"
FAILED_EARLIER = "These calls were sent, and failed or were refused:"

CUT_SHORT = "An earlier attempt at this reply was cut short."
BEFORE_NEW_MESSAGE = (
    "An earlier reply did not reach the user whole. Any work above that follows the user's latest message "
    "is from that reply: it was done before that message came, and does not answer it."
)
MAY_BE_RESENT = (
    "This request was answered before, and may have been resent because that reply was lost or cut off. "
    "Any work above that follows the user's message is from then."
)
MAY_BE_ANOTHERS = (
    "A request that ended in the same words made these calls. It may be an earlier attempt at this reply, "
    "or another person's. So their results are left out, and so are "
    "arguments that this conversation does not hold. If they may be this user's, check or ask before you "
    "write again:"
)
SUCCEEDED_FOR_ANOTHER = "It succeeded. Its result is left out, as it may be another person's."
FAILED_FOR_ANOTHER = "It failed or was refused. Its error is left out, as it may be another person's."
JOURNAL_DAMAGED = "Part of its journal is lost, so other calls may have run too. Check before you write."


def script_saved(name: str, *, replaces: bool) -> str:
    replaced = " It replaces the earlier one." * replaces
    return f"Saved as {name}. A search finds it, for your next script and later conversations.{replaced}"


def saved_by_client(path: str) -> str:
    return f"The call ran, but the client saved its large result to {path}, which no script can read."


def when(at: float) -> str:
    return f"at {datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC" if at else "earlier"


def not_run(stop_reason: str | None) -> str:
    return f"The call was not run, because the response ended with {stop_reason}."


def not_run_again(at: float) -> str:
    return (
        f"This call was not run again: this result was recorded {when(at)}. "
        "If it must really run again, call it once more."
    )


def not_sent(name: str, at: float, outcome: str | None) -> str:
    """`outcome` is the start of the earlier call's result, if that is known."""
    ended = "and may have run" if outcome is None else f"and gave: {outcome}"
    return (
        f"This call was not sent, because an identical call to {name} was made {when(at)}, {ended}\n"
        "If you are sure that it must be made once more, ask for it again and it will be sent."
    )


def holds_error(name: str, failed: str) -> str:
    return (
        f"This call to {name} was not sent, because its arguments hold the error that {failed} gave. "
        'A failed call returns a string that starts with "Error:", so check for that before you use it.'
    )


def holds_cut_mark(name: str) -> str:
    return (
        f"This call to {name} was not sent, because its arguments hold the mark of a cut result, so part of "
        "the text is missing. Get all of the result by its id, and make the call with that, without marks."
    )


def holds_table(name: str) -> str:
    return (
        f"This call to {name} was not sent, because its arguments hold a `[table of …]`. That is only how "
        "ptc-bridge shows you a list of objects, and the source has the list. Write the rows in the form "
        "that this call needs."
    )


def read_whole(result_id: str, read_tool: str, runner: str | None) -> str:
    """The advice in a cut's mark. `runner` runs code."""
    call = f'{read_tool}({{"id": "{result_id}"}})'
    if runner:
        return f"If you need more, query the original text in {runner}, from `await {call}`."
    return f"If you need more, {call} gives all of it."


def uncut(result_id: str, original: str | None) -> str:
    """For a request in which the model cannot call the tool that reads a cut result."""
    if original is None:
        return f"The rest of {result_id} cannot be read in this reply. If you need it, say so. Do not guess."
    return f"The original text of {result_id}, with nothing left out:\n{original}"


def use_local_scripts(tool: str) -> str:
    return f"That script could not reach the tool. Use {tool} from now on."


def script_cancelled(report: str) -> str:
    return f"(An earlier script was cancelled. {report})\n"


def shed(what: str, read_tool: str, result_id: str) -> str:
    return f"[Removed to fit the context window. {read_tool} has {what}, with id {result_id}]"


def variables_lost(names: Sequence[str]) -> str:
    return f"These variables and files of earlier scripts are gone: {_some_of(names)}."


def in_inputs(names: Sequence[str]) -> str:
    return f"{ATTACHED}{dumps([f'/inputs/{name}' for name in names]).decode()}"


def download_links(urls: Sequence[str]) -> str:
    how = "not by a click, but with their API key or `ptc-bridge files LINK`"
    return f"[The user can download: {_some_of(urls, 10)} ({how})]" * bool(urls)


def files_offered(urls: Sequence[str], left_out: Sequence[str], limit: int) -> str:
    offered = download_links(urls)
    why = f"a turn's files may have {limit:,} bytes in all, or the store failed"
    return offered + f"[The user did NOT get {_some_of(left_out)}: {why}.]" * bool(left_out)


def inputs_left_out(names: Sequence[str]) -> str:
    return f"Too large for /inputs, and left out: {_some_of(names)}."


def _some_of(names: Sequence[str], most: int = 100) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def files_refused(read_tool: str, result_id: str) -> str:
    return (
        "[The API refused a request with this result's images or documents in it, so they were removed. "
        f'{read_tool} shows file N with the id "{result_id}#N", and part P of a PDF with "{result_id}#N.P"]'
    )


def result_refused(read_tool: str, result_id: str) -> str:
    return f"[The call ran, but the API refused its result. Code can read it: {read_tool} has id {result_id}]"


def earlier_output(output: str) -> str:
    return f"An earlier script printed:\n{output}"


def middle_of_list(left_out: int, total: int, result_id: str) -> str:
    return f"- {left_out} more. All {total} are listed under id {result_id}"


def more_notes(total: int, result_id: str) -> str:
    return f"There are {total} such notes, under id {result_id}"
