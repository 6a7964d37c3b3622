"""What the next round sends in place of the client's messages, tools, tool choice and container."""

from ..config.models import MB
from ..core.events import MessagesAdded
from ..formats.base import RoundRequest
from ..jsonio import Json
from .caching import caching_of
from .inline_tools import with_definitions
from .turn import Turn

# The largest request that is sent: a little under the API's limit of 32 MB.
MAX_BODY_BYTES = 30 * MB


def round_request(turn: Turn, *, is_first: bool = True, is_last: bool = False) -> RoundRequest:
    state = turn.state
    choice = {"type": "none"} if is_last else _tool_choice(turn)
    tools = turn.offer.tools(state.loaded_definitions)
    messages = with_definitions(state.messages(), turn.offer.plan)
    return RoundRequest(messages, tools, choice, _container(turn), is_first, state.memo, caching_of(turn))


def repeat_instructions(turn: Turn) -> None:
    """Repeat one-turn system messages after each hidden result, which as a user message would clear them."""
    state = turn.state
    if (
        (instructions := turn.request.one_turn_instructions)
        and (state.response.cut_short if state.response else state.transcript.messages[-1]["role"] == "user")
        and not state.is_open
    ):
        turn.events.add(MessagesAdded(instructions))


def _tool_choice(turn: Turn) -> Json:
    """This round's `tool_choice`. A forced call is made once, unless a client's tool can end the turn."""
    choice = turn.request.tool_choice
    is_met = turn.tools.forces_ours or (choice.get("type") == "any" and not turn.tools.names)
    if not (is_met and turn.state.passes):
        return choice
    return (
        {"type": "auto", "disable_parallel_tool_use": True} if choice.get("disable_parallel_tool_use") else {}
    )


def _container(turn: Turn) -> str | Json | None:
    container, given = turn.engine.container_id or turn.given_container_id, turn.given_container
    # The object form has been refused when a script resumes.
    if isinstance(given, dict) and not (turn.state.transcript.running and container):
        return {**given, "id": container} if container else given
    return container
