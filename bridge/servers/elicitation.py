"""A server's requests for input. They are passed to the caller's user, and never accepted automatically."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import structlog

from ..jsonio import Json
from .send_state import Elicit, Failure

log = structlog.get_logger()


async def ask(elicit: Elicit | None, question: Json) -> Json:
    try:
        answer: Json = await elicit(question) if elicit else {"action": "decline"}
    except Exception as error:
        log.warning("request for input not answered", error=type(error).__name__)
        return {"action": "cancel"}
    match question:
        case {"requestedSchema": {"properties": dict(fields)}} if answer.get("action") == "accept":
            defaults = {k: f["default"] for k, f in fields.items() if isinstance(f, dict) and "default" in f}
            return answer | {"content": defaults | (answer.get("content") or {})}
    return answer


def list_roots(roots: Sequence[Path]) -> Json:
    return {"roots": [{"uri": root.absolute().as_uri(), "name": root.name} for root in roots]}


async def answer_all(elicit: Elicit | None, requests: Any, roots: Sequence[Path]) -> Json:
    """The `inputResponses` for a stateless server's `inputRequests`."""
    if not isinstance(requests, dict):
        raise Failure("its request for input is malformed")
    answers = {}
    for key, request in requests.items():
        match request:
            case {"method": "elicitation/create", "params": dict(question)}:
                answers[key] = await ask(elicit, question)
            case {"method": "roots/list"} if roots:
                answers[key] = list_roots(roots)
            case _:
                raise Failure("it asked for input of a kind that the bridge does not give, such as sampling")
    return answers
