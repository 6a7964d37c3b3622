"""What the gate knows of one call as it takes each step, and how that ends as an audit line."""

from collections.abc import Collection
from dataclasses import dataclass
from time import perf_counter
from traceback import format_exception

import structlog

from ..catalog import Tool
from ..errors import BridgeError
from ..jsonio import Json
from ..servers import Progress
from .arguments import InvalidArguments
from .audit import Audit, argument_fields, printable
from .calls import CallContext, Status
from .policy import Decision, Policy
from .redaction import Scrubber

log = structlog.get_logger()


class Stop(BridgeError):
    """A step has refused the call."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(slots=True)
class GateCall:
    context: CallContext
    name: str
    scrub: Scrubber
    started: float
    id: str = ""
    script: str | None = None
    tool: Tool | None = None
    full_name: str | None = None
    arguments: Json | None = None
    # The arguments that break the tool's schema, and what the model is told of that.
    doubtful: Collection[str] = ()
    note: str = ""
    decision: Decision | None = None
    # The policy that made the decision.
    policy: Policy | None = None
    approval: str | None = None
    approver: str | None = None
    sent: bool = False
    status: str = "cancelled"

    def report(self, progress: Progress) -> None:
        if self.context.progress:
            self.context.progress(self.id, progress._replace(message=self.scrub.json(progress.message)))

    def fail(self, error: Exception) -> tuple[Status, str]:
        """The status of a call that ended in this error, and the message for the model."""
        message = self.describe(error)
        if isinstance(error, Stop):
            return error.status, message
        if isinstance(error, InvalidArguments):
            return "invalid", f"Invalid arguments for {self.name}: {message}"
        return "error" if self.sent else "refused", message

    def describe(self, error: Exception) -> str:
        """The error's message without secrets. An unexpected error is logged, and only its type is given."""
        if isinstance(error, BridgeError):
            return self.scrub(str(error))
        # Scrubbed here, since the log does not know this request's own credentials.
        trace = self.scrub("".join(format_exception(error)))
        log.error("a call failed inside the bridge", tool=self.full_name, exception=trace)
        return f"The bridge failed on this call ({type(error).__name__})."

    def close(self, audit: Audit) -> float:
        """Write the audit line, and return how long the call took."""
        seconds = perf_counter() - self.started
        scope, decision = self.context.scope, self.decision
        line: Json = {
            "scope": scope.id,
            "agent": scope.agent,
            "user": scope.logged_user and printable(scope.logged_user, self.scrub),
            "user_is_claimed": bool(scope.claimed_user),
            "turn": self.context.turn,
            "call": self.id,
            "caller": "direct" if self.script is None else self.script,
            "tool": self.full_name or printable(self.name, self.scrub),
            "decision": decision and decision.effect,
            "rule": decision and decision.rule,
            "approval": self.approval,
            "approver": self.approver,
            "outcome": self.status,
            "sent": self.sent,
            "seconds": round(seconds, 6),
        }
        try:
            audit.write(line | argument_fields(self.arguments, self.scrub))
        except Exception as error:
            log.error("audit", **line, audit_log_error=type(error).__name__)
        return seconds
