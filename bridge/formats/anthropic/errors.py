"""Every match on the wording of the API's errors."""

import re
from contextlib import suppress

from ...errors import ERROR_TYPES, RequestError
from ...jsonio import BAD_JSON, Json, dumps, loads
from ..base import Cause, UpstreamError

_STATUSES = {kind: status for status, kind in ERROR_TYPES.items()}
# Each cause, with the statuses and the words that tell of it.
_CAUSES = [
    (cause, statuses, re.compile(words, re.IGNORECASE))
    for cause, statuses, words in [
        (Cause.SIGNATURE, (400,), r"signature.{0,20}thinking|thinking.{0,80}cannot be modified"),
        (Cause.CONTAINER, (400, 404, 409), r"container|pending tool use"),
        (Cause.SCRIPT_LEFT_OPEN, (400,), r"pending tool uses"),
        (Cause.SERVER_CALL_LEFT_OPEN, (400,), r"without a corresponding"),
        (
            Cause.ADDITIONS,
            (400, 403),
            r"code.execution|allowed_callers|programmatic|defer_loading|tool.reference|tool.search",
        ),
        (Cause.CREDIT_TOKEN, (400,), r"credit.token"),
        (Cause.FILE, (400,), r"\b(images?|pdfs?|document|media|multimodal)\b"),
        (
            Cause.TOO_MANY_FILES,
            (400,),
            r"too (much media|many (images|documents))|maximum of \d+ (pdf|images)",
        ),
        # The later wordings are those of gateways and local servers.
        (Cause.CONTEXT_WINDOW, (400, 413), r"(prompt|input) is too long|context.(limit|window|length|size)"),
    ]
]
_PLACE = re.compile(r"messages\.(\d{1,6})\.content\.(\d{1,6})")
_SIZES = re.compile(r"(\d+)(?: \+ (\d+))?(?: tokens)? (?:>|\\u003e) (\d+)")


def classify(status: int, headers: dict[str, str], body: bytes) -> UpstreamError:
    error = UpstreamError(status, headers, body)
    error.find_causes(_CAUSES)
    if Cause.CONTEXT_WINDOW in error.cause and (sizes := _SIZES.search(error.text)):
        error.tokens, error.window = int(sizes[1]) + int(sizes[2] or 0), int(sizes[3])
    if place := _PLACE.search(error.text):
        error.place = int(place[1]), int(place[2])
    return error


def error_of_event(event: Json) -> UpstreamError:
    status = _STATUSES.get(str((event.get("error") or {}).get("type")), 500)
    return classify(status, {"content-type": "application/json"}, dumps(event))


def event_of(error: UpstreamError) -> Json:
    with suppress(*BAD_JSON):
        if isinstance(body := loads(error.body), dict) and body.get("type") == "error":
            return body
    return RequestError(error.status, f"The API answered with status {error.status}: {error.text}").body()
