"""The gate: who may call what, with which arguments, on whose behalf.

`policy` and `constraints` decide, without I/O. `gate` drives a call through them, the approvals and
the journal to a server, and `redaction` and `audit` see it out.
"""

from ..servers import Progress
from .approvals import ApprovalRequest, Approvals
from .calls import CallContext, Journal, Outcome
from .catalogs import Explanation
from .gate import Gate
from .identity import Caller, identify, operator_of, operator_token
from .redaction import Scrubber

__all__ = [
    "ApprovalRequest",
    "Approvals",
    "CallContext",
    "Caller",
    "Explanation",
    "Gate",
    "Journal",
    "Outcome",
    "Progress",
    "Scrubber",
    "identify",
    "operator_of",
    "operator_token",
]
