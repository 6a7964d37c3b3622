"""Whether a turn's activity goes into its reply, and putting it there."""

import re
from collections.abc import Mapping
from typing import Literal

from ..activity.in_reply import as_blocks, as_text
from ..clients.claude_code import is_subagent
from ..clients.profile import ClientProfile
from ..config.models import Show
from ..formats.request import ClientRequest
from ..report.step import Step
from .output import Output

_HOST = re.compile(r"[\w.:\[\]-]{1,260}", re.ASCII)


def form_for(
    request: ClientRequest, profile: ClientProfile, wanted: Show
) -> Literal["text", "blocks"] | None:
    # A subagent's reply is read by another model.
    if wanted == "none" or is_subagent(request):
        return None
    if wanted == "blocks" and profile.reads_connector_blocks and request.has_server_tools:
        return "blocks"
    is_for_a_program = (
        request.has_output_format
        or request.tool_choice.get("type") in ("tool", "any")
        or request.adds_nothing_because
        or request.messages[-1]["role"] == "assistant"
    )
    return None if is_for_a_program else "text"


def show(output: Output, form: Literal["text", "blocks"], step: Step) -> None:
    reply = output.reply
    # Until the reply has begun, an upstream error must still be able to set the status.
    if reply.head:
        for block in as_text(step, reply.content) if form == "text" else as_blocks(step):
            reply.add(block)
        output.flush_soon()


def base_url(headers: Mapping[str, str]) -> str:
    """Where the client reached the bridge, for links. Empty if the bridge runs inside the client."""
    scheme = "https" if headers.get("x-forwarded-proto") == "https" else "http"
    return f"{scheme}://{host}" if _HOST.fullmatch(host := headers.get("host", "")) else ""
