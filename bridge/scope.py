"""Who is asking. Nothing that the bridge keeps crosses from one scope to another."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from .jsonio import digest

if TYPE_CHECKING:
    from .config.models import Server


@dataclass(frozen=True)
class Scope:
    agent: str | None = None
    user: str | None = None
    # A digest of the caller's API credential. It tells callers apart where there are no agents.
    caller: str | None = None
    # The end user's bearer tokens by server name, for this request only. Never stored or logged.
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    # Remote servers that this request brings, by name. One hides a configured server of its name.
    connectors: Mapping[str, "Server"] = field(default_factory=dict, repr=False, compare=False)
    # The groups in the user's signed token. None if they are not known.
    groups: frozenset[str] | None = field(default=None, compare=False)
    # Whom the request's body names, if `user` is not known. It keeps users apart, and grants nothing.
    claimed_user: str | None = None
    # The request names an end user, even if that grants nothing. Claude Code's account does not count.
    has_end_user: bool = field(default=False, compare=False)
    # Picks the session of a server with `isolate = "conversation"`.
    conversation: str = field(default="", compare=False)

    @property
    def logged_user(self) -> str | None:
        """The user's name in logs and for `erase`. Policy never reads it."""
        return self.user or self.claimed_user

    @cached_property
    def id(self) -> str:
        """The owner of this scope's entries in the store."""
        return digest(self.agent, self.user, self.caller, *filter(None, [self.claimed_user]))

    @property
    def unclaimed_id(self) -> str:
        """The owner without the claimed user, under which release 0.1.0 stored this scope's entries."""
        return digest(self.agent, self.user, self.caller) if self.claimed_user else self.id
