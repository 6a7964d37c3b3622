"""Every match on the wording of the errors of OpenAI and of the servers that imitate it."""

import re
from contextlib import suppress

from ...errors import RequestError
from ...jsonio import BAD_JSON, Json, dumps, loads
from ..base import Cause, UpstreamError

_JSON = {"content-type": "application/json"}
_CAUSES = [
    (cause, statuses, re.compile(words, re.IGNORECASE))
    for cause, statuses, words in [
        (
            Cause.SIGNATURE,
            (400, 404),
            r"without its required|encrypted.content|item with id .{1,100} not found",
        ),
        (
            Cause.ANY_TOOLS,
            (400, 404, 500),
            r"function tools|tools param requires"
            r"|(support|enable).{0,20}tool|tools?\b.{0,40}not (supported|allowed)"
            r'|"param": ?"tools"',
        ),
        (Cause.FILE, (400, 404, 422, 500), r"\b(images?|image_url|pdfs?|file_data|multimodal)\b"),
        (Cause.CONTEXT_WINDOW, (400, 413), r"(prompt|input) is too long|context.(limit|window|length|size)"),
    ]
]
_SIZES = re.compile(r"context length is (\d+) tokens.{0,60}?(\d+) (?:input )?tokens")
# An error in a stream has no status. These codes and types tell which it would have had.
_STATUSES = {"rate_limit_exceeded": 429, "insufficient_quota": 429, "server_is_overloaded": 503}
_STATUSES |= dict.fromkeys(("invalid_request_error", "invalid_prompt", "context_length_exceeded"), 400)


def classify(status: int, headers: dict[str, str], body: bytes) -> UpstreamError:
    error = UpstreamError(status, headers, body)
    error.find_causes(_CAUSES)
    if Cause.CONTEXT_WINDOW in error.cause and (sizes := _SIZES.search(error.text)):
        error.window, error.tokens = int(sizes[1]), int(sizes[2])
    if "insufficient_quota" in error.text:
        error.headers = {**headers, "x-should-retry": "false"}
    return error


def own_error(error: RequestError) -> UpstreamError:
    return UpstreamError(error.status, _JSON | error.headers, dumps(error.body("openai")))


def error_in_response(error: object) -> UpstreamError:
    """The `error` of a chunk, an event or a body that came with status 200."""
    details = error if isinstance(error, dict) else {"message": str(error)}
    code = str(details.get("code"))
    named = _STATUSES.get(code) or _STATUSES.get(str(details.get("type")), 500)
    status = int(code) if re.fullmatch(r"[45]\d\d", code) else named
    return classify(status, dict(_JSON), dumps({"error": details}))


def details_of(error: UpstreamError) -> Json:
    """The object under `error`, whatever the upstream sent."""
    message = f"The API answered with status {error.status}: {error.text}"
    details: Json = RequestError(error.status, message).body("openai")["error"]
    with suppress(*BAD_JSON):
        if isinstance(body := loads(error.body), dict) and isinstance(body.get("error"), dict):
            return {**details, **body["error"]}
    return details
