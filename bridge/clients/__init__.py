"""Kinds of client, and the tools that a client brings."""

from collections.abc import Mapping

from .claude_code import ClaudeCode
from .opencode import Opencode
from .profile import ClientProfile, ContextSizingClient

_DEFAULT = ClientProfile()
_BY_USER_AGENT = {
    "claude-cli": ClaudeCode(),
    "opencode": Opencode(),
    "codex": ContextSizingClient(),
}


def profile_for(headers: Mapping[str, str]) -> ClientProfile:
    name = headers.get("user-agent", "").partition("/")[0]
    # Each of Codex's front ends has a name of its own, such as `codex_exec`.
    return _BY_USER_AGENT.get("codex" if name.lower().startswith("codex") else name, _DEFAULT)
