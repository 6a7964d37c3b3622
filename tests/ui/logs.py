"""Turn logs of the size that real ones have, written straight into a store."""

import time

from bridge.report import turn_log
from tests.support.proxy import MODEL

AGENTS = ("finance", "support", "sales", "people", "legal")


def made_log(started, agent=None, user=None, tool="hr__get_expenses", calls=20, **fields):
    name = turn_log.id_prefix(int(started * 1e6)) + f"{int(started * 7919):016x}"
    details = {
        "server": "hr",
        "started": started + 1,
        "seconds": 0.1,
        "result_tokens": 900,
        "decision": "allow",
    }
    made = [turn_log.CallLog(tool, {"employee_id": f"E{n:03}"}, "s", "ok", **details) for n in range(calls)]
    script = turn_log.ScriptLog("s", "total = 0\n" * 60, started + 1, 0.5, "E001 is over budget\n" * 20, 100)
    fields = {
        "engine": "local",
        "history": "new",
        "seconds": 3,
        "outcome": "end_turn",
        "rounds": [
            turn_log.RoundLog(started, 1, "tool_use", 1),
            turn_log.RoundLog(started + 2, 1, "end_turn", 1),
        ],
        "passes": [turn_log.Pass(2000, output_tokens=200), turn_log.Pass(2400, output_tokens=50)],
        "scripts": [script],
        "calls": made,
    } | fields
    return turn_log.TurnLog(name, name, agent, user, MODEL, started, **fields)


def company_logs(count):
    """Newest first, a minute apart, by 200 users of five agents."""
    now = time.time() // 60 * 60 - 30
    return [made_log(now - 60 * n, AGENTS[n % 5], f"user-{n % 200}") for n in range(count)]


async def store_logs(store, logs):
    for start in range(0, len(logs), 500):
        entries = {
            key: value for log in logs[start : start + 500] for key, value in turn_log.entry(log).items()
        }
        await store.put(f"scope-{start}", entries)
