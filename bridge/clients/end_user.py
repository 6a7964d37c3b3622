"""The end user that a request's body names. Gateways such as LiteLLM tell their users apart only there."""

import re
from contextlib import suppress
from dataclasses import replace

from ..jsonio import BAD_JSON, Json, digest, loads
from ..scope import Scope

_MAX_CHARS = 256
# Claude Code before 2.1.78. Later versions put the same three parts in JSON.
_CLAUDE_CODE = re.compile(r"user_(?P<device_id>\w+?)_account_(?P<account_uuid>[\w-]*?)_session_[\w-]+")


def with_claimed_user(scope: Scope, body: Json) -> Scope:
    """A user who is named in a header or a signed token stays as they are."""
    metadata = body.get("metadata")
    user_id = metadata.get("user_id") if isinstance(metadata, dict) else None
    if scope.user or not (user_id and isinstance(user_id, str)):
        return scope
    account = _claude_code_account(user_id)
    person = account or user_id
    return replace(
        scope,
        claimed_user=person if len(person) <= _MAX_CHARS else digest(person),
        has_end_user=scope.has_end_user or not account,
    )


def _claude_code_account(user_id: str) -> str | None:
    """Claude Code's user id without the session id in it, so that one person keeps one scope."""
    parts: Json = {}
    if user_id.startswith("{"):
        with suppress(*BAD_JSON):
            parts = loads(user_id)
    elif len(user_id) <= _MAX_CHARS and (found := _CLAUDE_CODE.fullmatch(user_id)):
        parts = found.groupdict()
    return str(parts.get("account_uuid") or parts["device_id"]) if parts.get("device_id") else None
