"""A conversation as the model knows it: the client's messages with the hidden rounds put back."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..jsonio import Json, digest, dumps
from .blocks import blocks_of, in_legal_order, is_reminder, note, script_of, user
from .record import Call, Found, Record, Setup, Workspace
from .transcript import Transcript, rebuild

_CALLS_LISTED = 50
_CHARS_LISTED = 300


class Conversation:
    """`prefix` and `tools` are digests of the client's history and of its tools."""

    def __init__(self, prefix: str, tools: str) -> None:
        self._prefix, self._tools = prefix, tools
        self.transcript = Transcript()
        self.setup: Setup | None = None
        self.found: dict[str, Found] = {}
        self.known: dict[str, None] = {}
        self.workspace: Workspace | None = None
        # Whether the thinking in the history is still bound to what precedes it.
        self.exact = False
        # Results for the calls of the last assistant message, until all are in.
        self.held: dict[str, Json] = {}
        # The client's messages that cannot go upstream while a script is open.
        self.carried: list[Json] = []
        # The writes of scripts that are still open, and those that must not run again.
        self.writes: list[Call] = []
        self.replay: list[Call] = []
        # Adopted calls that the client answers in this request, and the script that waits for them.
        self.answered: list[Call] = []
        self.suspended: str | None = None
        self.record_ids: list[str] = []
        # The ids of the calls that the client was given in the last reply.
        self.shown: list[str] = []
        # Whether a script was refused a write because something is carried.
        self.held_back = False
        # The history before `_cut` goes upstream as `rebuild` leaves it.
        self._cut = 0
        self._rebuilt: list[Json] | None = None
        # What this turn has added, and so what goes into its record.
        self._follows: str | None = None
        self._own_start = 0
        self._own_setup = False
        self._own_found: dict[str, Found] = {}

    def start_turn(self) -> None:
        self._follows = self.record_ids[-1] if self.is_open and self.record_ids else None
        self._own_start = len(self.transcript.messages)

    @property
    def is_open(self) -> bool:
        """Whether a script or a search is under way, so that only results may go upstream."""
        return bool(self.transcript.running or self.suspended)

    @property
    def user_waits(self) -> bool:
        """Whether a person's words, not only the client's own notes, wait behind a script."""
        return any(m["role"] == "user" and not all(map(is_reminder, m["content"])) for m in self.carried)

    @property
    def rounds(self) -> list[Json]:
        """The messages that this turn has added."""
        return self.transcript.messages[self._own_start :]

    @property
    def is_just_rebased(self) -> bool:
        return self._cut == len(self.transcript.messages)

    def messages(self) -> list[Json]:
        if self._rebuilt is None:
            dropped = set(self.setup.dropped if self.setup else ())
            self._rebuilt = rebuild(self.transcript.messages[: self._cut], dropped)
        return self._rebuilt + self.transcript.messages[self._cut :]

    def rebase(self, setup: Setup) -> None:
        """Go on under a new setup, without the thinking so far."""
        self.setup, self._own_setup = replace(setup, since=len(self.rounds)), True
        self._cut, self._rebuilt = len(self.transcript.messages), None

    def shed_script_results(self) -> None:
        """Once rebased, finished scripts' results never go upstream, so the record can do without them."""
        messages, calls = self.transcript.messages, set()
        for index in range(self._own_start, self._cut):
            content = []
            for block in blocks_of(messages[index]):
                if block["type"] == "tool_use" and script_of(block) not in (None, *self.transcript.running):
                    calls.add(block["id"])
                content.append({**block, "content": ""} if block.get("tool_use_id") in calls else block)
            messages[index] = {**messages[index], "content": content}

    def add_found(self, name: str, found: Found) -> None:
        if name not in self.found:
            self.found[name] = self._own_found[name] = found
        self.known[name] = None

    def unwind(self) -> None:
        """Take back this turn's only round, a prefetch."""
        del self.transcript.messages[self._own_start :]
        if self._own_setup and self.setup:
            self.rebase(self.setup)
        for name in self._own_found:
            del self.found[name], self.known[name]
        self._own_found = {}

    def send_results(self) -> None:
        self.transcript.append(user([self.held[call] for call in self.transcript.pending]))
        self.held = {}

    def deliver_carried(self) -> None:
        self.transcript.extend(in_legal_order(self.carried))
        self.carried, self.held_back = [], False

    def interrupt(self, script: str) -> str:
        """Note that a script will not finish, and say so in words for the model."""
        made = [call for call in self.writes if call.script == script]
        self.writes = [call for call in self.writes if call.script != script]
        self.replay += made
        return f"The script was interrupted. {already_ran(made)}".strip()

    def close(self, spare: Sequence[str] = ()) -> None:
        """End every open call, so that any message may follow."""
        scripts = [*self.transcript.running, *filter(None, [self.suspended])]
        if any(call not in spare for call in self.transcript.running):
            self.workspace = None  # Its container still waits for the results.
        reason = " ".join(self.interrupt(script) for script in scripts if script not in spare)
        self.transcript.extend(
            self.transcript.closing(self.held, reason or "The call was interrupted.", spare)
        )
        self.held, self.suspended = {}, None
        if not self.transcript.running:
            self.deliver_carried()

    def record(self, content: Sequence[Json], workspace: Workspace | None) -> Record:
        """This turn so far. `content` is what the client has been given of it."""
        still_shown = [call for call in self.shown if call in self.transcript.running]
        return Record(
            prefix=self._prefix,
            tools=self._tools,
            lineage=digest(self.record_ids),
            messages=self.rounds,
            setup=self.setup if self._own_setup else None,
            found=self._own_found,
            known=list(self.known),
            shown=[*still_shown, *(block["id"] for block in content if "id" in block)],
            workspace=workspace,
            follows=self._follows,
            held=list(self.held.values()),
            suspended=self.suspended,
            carried=self.carried,
        )

    def resume(self, journalled: Record, writes: list[Call], *, same_request: bool) -> bool:
        """Take up a turn that was cut short. True if it goes on from the very point it had reached."""
        self._own_found = dict(journalled.found)
        self.answered = []
        if same_request and (journalled.tools, journalled.lineage) == (self._tools, digest(self.record_ids)):
            self.apply(journalled)
            self.writes += writes
            self._own_setup = journalled.setup is not None
            self.exact = True
            return True
        self.exact = False
        self.close()
        self.salvage(replace(journalled, writes=writes))
        # Whatever the model does next, none of this runs again.
        self.replay += [call for call in writes if call not in self.replay]
        self.transcript.append(note(f"An earlier attempt at this reply was cut short. {already_ran(writes)}"))
        return False

    def apply(self, record: Record) -> None:
        """Go on as the turn of this record did."""
        messages = record.messages
        if record.setup:
            self.transcript.extend(self.transcript.without_repeats(messages[: record.setup.since]))
            self.setup, self._cut = record.setup, len(self.transcript.messages)
            messages = messages[record.setup.since :]
        self.transcript.extend(messages)
        self._take_state(record)
        self.carried = list(record.carried)

    def salvage(self, record: Record) -> None:
        """Keep the hidden work of a reply whose visible part has changed or lost its place."""
        messages = self.transcript.without_repeats(record.messages)
        self.transcript.extend(self.transcript.whole_groups(messages, record.shown))
        self._take_state(record)
        self.carried = [*record.carried]
        self.close()

    def _take_state(self, record: Record) -> None:
        self.found.update(record.found)
        self.known = dict.fromkeys(record.known)
        self.workspace, self.suspended, self.shown = record.workspace, record.suspended, record.shown
        self.held = {block["tool_use_id"]: block for block in record.held}
        open_scripts = (*self.transcript.running, self.suspended)
        self.writes = [call for call in self.writes if call.script in open_scripts] + record.writes
        self.replay = list(record.replay)


def already_ran(calls: Sequence[Call]) -> str:
    if not calls:
        return ""
    lines = [
        f"- {call.name}({_clip(dumps(call.arguments).decode())}): "
        + (_clip(call.result.text) if call.result else "may have run")
        for call in calls[:_CALLS_LISTED]
    ]
    if len(calls) > _CALLS_LISTED:
        lines.append(f"- and {len(calls) - _CALLS_LISTED} more")
    return "\n".join(["These calls were already made, so do not make them again:", *lines])


def _clip(text: str) -> str:
    return text if len(text) <= _CHARS_LISTED else f"{text[:_CHARS_LISTED]}…"
