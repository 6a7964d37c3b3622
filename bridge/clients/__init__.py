"""Kinds of client, and the tools that a client brings."""

from collections.abc import Mapping

from .claude_code import ClaudeCode
from .profile import ClientProfile, ContextSizingClient

_DEFAULT = ClientProfile()
_BY_USER_AGENT = {"claude-cli": ClaudeCode(), "opencode": ContextSizingClient()}


def profile_for(headers: Mapping[str, str]) -> ClientProfile:
    return _BY_USER_AGENT.get(headers.get("user-agent", "").partition("/")[0], _DEFAULT)
