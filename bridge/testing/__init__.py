"""A stand-in for the Messages API, with scripted models, for tests and the demo.

It shares no logic with the bridge, so that the two cannot agree on the same mistake.
"""

from .budget import BUDGET_TASK, budget_answer, over_budget
from .server import Record, StandIn
from .switches import Cut, ErrorEvent, Fail, Late, Stall, Switches
from .tasks import Task, TaskModel
from .view import Call, Model, Outcome, PauseTurn, Refuse, Say, Script, Stop, View, steps

__all__ = [
    "BUDGET_TASK",
    "Call",
    "Cut",
    "ErrorEvent",
    "Fail",
    "Late",
    "Model",
    "Outcome",
    "PauseTurn",
    "Record",
    "Refuse",
    "Say",
    "Script",
    "Stall",
    "StandIn",
    "Stop",
    "Switches",
    "Task",
    "TaskModel",
    "View",
    "budget_answer",
    "over_budget",
    "steps",
]
