"""An upstream round that failed, and what its answer says about the cause."""

import re
from contextlib import suppress

from ..errors import ERROR_TYPES, RequestError
from ..jsonio import BAD_JSON, Json, dumps, loads

_STATUSES = {kind: status for status, kind in ERROR_TYPES.items()}
_SIGNATURE = re.compile(r"signature.{0,20}thinking|thinking.{0,80}cannot be modified", re.IGNORECASE)
_CONTAINER = re.compile(r"container|pending tool use", re.IGNORECASE)
_ADDITIONS = re.compile(
    r"code.execution|allowed_callers|programmatic|defer_loading|tool.reference|tool.search", re.IGNORECASE
)
_MAX_WAIT_SECONDS = 30


class RoundError(Exception):
    """It reaches the client with the API's own status, headers and body."""

    def __init__(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.status, self.headers, self.body = status, headers, body
        self.text = body[:4000].decode(errors="replace")
        super().__init__(f"{status}: {self.text}")

    @classmethod
    def of_event(cls, event: Json) -> "RoundError":
        status = _STATUSES.get(str((event.get("error") or {}).get("type")), 500)
        return cls(status, {"content-type": "application/json"}, dumps(event))

    @classmethod
    def of(cls, error: RequestError) -> "RoundError":
        return cls(error.status, {"content-type": "application/json"}, dumps(error.body()))

    def event(self) -> Json:
        with suppress(*BAD_JSON):
            if isinstance(body := loads(self.body), dict) and body.get("type") == "error":
                return body
        return RequestError(self.status, f"The API answered with status {self.status}: {self.text}").body()

    @property
    def is_about_signatures(self) -> bool:
        return self.status == 400 and _SIGNATURE.search(self.text) is not None

    @property
    def is_about_container(self) -> bool:
        return self.status in (400, 404, 409) and _CONTAINER.search(self.text) is not None

    @property
    def is_about_open_server_call(self) -> bool:
        return self.status == 400 and "without a corresponding" in self.text

    @property
    def is_about_additions(self) -> bool:
        return self.status in (400, 403) and _ADDITIONS.search(self.text) is not None

    def wait_before_retry(self, tries: int) -> float | None:
        """None if trying again soon would not help."""
        if self.headers.get("x-should-retry") == "false" or not (
            self.status in (408, 429) or self.status >= 500
        ):
            return None
        try:
            wait = float(self.headers["retry-after"])
        except (KeyError, ValueError):
            wait = 0.25 * 4**tries
        return wait if 0 <= wait <= _MAX_WAIT_SECONDS else None
