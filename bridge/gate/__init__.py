"""The gate: who may call what, with which arguments, on whose behalf.

`policy` and `constraints` decide, without I/O. `gate` takes a call through them, then through approval and
the journal, to its server. `redaction` scrubs the result, and `audit` records the decision.
"""

from ..servers import Progress
from .approvals import ApprovalRequest, Approvals
from .calls import CallContext, Journal, Outcome
from .explanations import Explanation
from .gate import Gate
from .identity import Caller, identify
from .operators import operator_of, operator_token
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
