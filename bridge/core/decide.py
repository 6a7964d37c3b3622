"""What a turn does next."""

from collections.abc import Callable

import msgspec

from .calls import WITH_CLIENT, Call
from .events import ModelResponded, QueueDelivered, ResultsSent
from .state import TurnState

# After any other stop reason, such as `max_tokens` or `refusal`, the response's calls must not run.
# Servers that only imitate the API end with `end_turn`, or with nothing, even after a call.
_COMPLETE = ("tool_use", "end_turn", "pause_turn", "stop_sequence", None)


class Rules(msgspec.Struct):
    max_passes: int
    max_pauses: int
    # The tool that runs a local script, if there is one.
    script_tool: str | None
    # Whether a tool is one that the client runs for the bridge.
    is_adopted: Callable[[str], bool]


class AskModel(msgspec.Struct):
    # The turn is at its limit, so the model must answer without tools.
    is_last: bool = False


class RunCalls(msgspec.Struct):
    calls: list[Call]


class RunScript(msgspec.Struct):
    call: Call


class SendCallsToClient(msgspec.Struct):
    calls: list[Call]


class DeclineCalls(msgspec.Struct):
    calls: list[Call]
    stop_reason: str | None


class Add(msgspec.Struct):
    """Add an event that takes no work."""

    event: ResultsSent | QueueDelivered


class Finish(msgspec.Struct):
    stop_reason: str


Command = AskModel | RunCalls | RunScript | SendCallsToClient | DeclineCalls | Add | Finish


def next_command(state: TurnState, rules: Rules) -> Command:
    if state.calls and (command := _for_open_calls(state, rules)):
        return command
    response = state.response
    if response and not response.cut_short and (ending := _ending(response, has_client_calls=False)):
        return ending
    if (state.notes or state.queued) and not state.transcript.running:
        return Add(QueueDelivered())

    if response and not response.cut_short and response.stop_reason != "pause_turn":
        if response.stop_reason != "tool_use":
            return Finish(response.stop_reason or "end_turn")
        if not state.transcript.running:
            # A compaction request ends so, with no content, when its summariser called a tool.
            return Finish("end_turn" if response.content else "tool_use")
    return AskModel(is_last=state.passes >= rules.max_passes or state.pauses >= rules.max_pauses)


def _for_open_calls(state: TurnState, rules: Rules) -> Command | None:
    response = state.response
    waiting = [call for call in state.unanswered if call.state is not WITH_CLIENT]
    with_client = [call for call in state.calls.values() if call.state is WITH_CLIENT]
    if response and not response.cut_short:
        if waiting and (response.is_last or response.stop_reason not in _COMPLETE):
            return DeclineCalls(waiting, response.stop_reason)
        if ending := _ending(response, has_client_calls=bool(with_client)):
            return ending

    scripts = [call for call in waiting if call.name == rules.script_tool]
    adopted = [call for call in waiting if call.name != rules.script_tool and rules.is_adopted(call.name)]
    if len(scripts) + len(adopted) < len(waiting):
        others = {*scripts, *adopted}
        return RunCalls([call for call in waiting if call not in others])
    # Scripts share their variables, so none starts while another waits for the client.
    if scripts and all(call.block for call in with_client):
        return RunScript(scripts[0])
    if adopted:
        return SendCallsToClient(adopted)
    if with_client:
        return Finish("tool_use")
    return Add(ResultsSent()) if any(call.answer for call in state.calls.values()) else None


def _ending(response: ModelResponded, *, has_client_calls: bool) -> Finish | None:
    """A response that is incomplete ends the turn, and so does the one at the limit of rounds."""
    if response.stop_reason not in _COMPLETE:
        return Finish(str(response.stop_reason))
    return Finish("end_turn") if response.is_last and not has_client_calls else None
