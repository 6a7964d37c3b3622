"""Keeping the hidden work of a turn that cannot be put back as it was."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import deepcopy

from .. import prompts
from ..core import events as e
from ..core.accounts import Report, closing_events
from ..core.apply import apply
from ..core.blocks import blocks_of, note, script_of, script_output
from ..core.calls import Call
from ..core.state import TurnState
from ..jsonio import Json


def replay_aside(state: TurnState, events: Sequence[e.Event], report: Report) -> TurnState:
    """Apply the events to a copy of the state's open calls, and then close whatever is still open.

    The result has only the events' own messages, and `state` is not changed.
    """
    aside = TurnState(ever_found=dict(state.ever_found), workspace=state.workspace, variables=state.variables)
    aside.calls, aside.scripts, aside.guards = deepcopy((state.calls, state.scripts, state.guards))
    aside.transcript.running = dict(state.transcript.running)
    for event in events:
        # The calls that such an event is about may have been in a record that is lost.
        if not isinstance(event, e.WriteFinished) or aside.calls.get(event.id, Call("", "", {})).write:
            apply(aside, event)
    for event in closing_events(aside, report):
        apply(aside, event)
    apply(aside, e.QueueDelivered())
    return aside


def hidden_work(state: TurnState, aside: TurnState, shown: Collection[str]) -> Iterator[e.Event]:
    """The events that add to `state` what the client never saw of `aside`."""
    open_calls = {*state.calls, *state.transcript.running}
    yield e.MessagesAdded(_hidden_calls(aside.transcript.messages, open_calls, shown), salvaged=True)
    yield e.ToolsFound(aside.loaded_definitions, list(aside.ever_found))
    yield e.WorkspaceChanged(aside.workspace)
    yield e.VariablesChanged(aside.variables)
    if aside.conversation:
        yield e.ConversationNamed(aside.conversation)
    if aside.replaced.results:
        yield aside.replaced


def _hidden_calls(messages: Iterable[Json], calls: set[str], shown: Collection[str]) -> list[Json]:
    """Keep the hidden calls and their results. Drop any result whose call was dropped."""
    kept = []
    for message in messages:
        content = []
        for block in blocks_of(message):
            if answered := block.get("tool_use_id"):
                keep = answered in calls
                if not keep and answered not in shown and block["type"] == "code_execution_tool_result":
                    kept.append(note(prompts.earlier_output(script_output(block))))
            elif block["type"].endswith("tool_use"):
                script = script_of(block)
                if keep := block["id"] not in shown and (script is None or script in calls):
                    calls.add(block["id"])
            else:
                keep = message["role"] == "user"
            if keep:
                content.append(block)
        if content:
            kept.append({**message, "content": content})
    return kept
