"""What a turn does next."""

from collections.abc import Callable
from dataclasses import dataclass

from .calls import WITH_CLIENT, Call
from .events import QueueDelivered, ResultsSent
from .state import TurnState

# After any other stop reason, such as `max_tokens` or `refusal`, the response's calls must not run.
# Servers that only imitate the API end with `end_turn`, or with nothing, even after a call.
_COMPLETE = ("tool_use", "end_turn", "pause_turn", "stop_sequence", None)


@dataclass(slots=True)
class Rules:
    max_passes: int
    max_pauses: int
    # The tool that runs a local script, if there is one.
    script_tool: str | None
    # Whether a tool is one that the client runs for the bridge.
    is_adopted: Callable[[str], bool]


@dataclass(slots=True)
class AskModel:
    # The turn is at its limit, so the model must answer without tools.
    is_last: bool = False


@dataclass(slots=True)
class RunCalls:
    calls: list[Call]


@dataclass(slots=True)
class RunScript:
    call: Call


@dataclass(slots=True)
class SendCallsToClient:
    calls: list[Call]


@dataclass(slots=True)
class DeclineCalls:
    calls: list[Call]
    stop_reason: str | None


@dataclass(slots=True)
class Add:
    """Add an event that takes no work."""

    event: ResultsSent | QueueDelivered


@dataclass(slots=True)
class Finish:
    stop_reason: str


Command = AskModel | RunCalls | RunScript | SendCallsToClient | DeclineCalls | Add | Finish


def next_command(state: TurnState, rules: Rules) -> Command:
    response = state.response
    waiting = [call for call in state.unanswered if call.state is not WITH_CLIENT]
    with_client = [call for call in state.calls.values() if call.state is WITH_CLIENT]

    if response and not response.cut_short:
        if waiting and (response.is_last or response.stop_reason not in _COMPLETE):
            return DeclineCalls(waiting, response.stop_reason)
        if response.stop_reason not in _COMPLETE:
            return Finish(str(response.stop_reason))
        if response.is_last and not with_client:
            return Finish("end_turn")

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
    if any(call.answer for call in state.calls.values()):
        return Add(ResultsSent())
    if (state.notes or state.queued) and not state.transcript.running:
        return Add(QueueDelivered())

    if response and not response.cut_short and response.stop_reason != "pause_turn":
        if response.stop_reason != "tool_use":
            return Finish(response.stop_reason or "end_turn")
        if not state.transcript.running:
            # A compaction request ends so, with no content, when its summariser called a tool.
            return Finish("end_turn" if response.content else "tool_use")
    return AskModel(is_last=state.passes >= rules.max_passes or state.pauses >= rules.max_pauses)
