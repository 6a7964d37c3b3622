"""Running scripts in the sandbox against a few tools that need no server."""

import json

import anyio

from bridge.result import Result
from bridge.sandbox import Job

TOOLS = frozenset({"echo", "fail", "slow", "ask"})


class Tools:
    """`echo` returns its arguments, `slow` does so after `seconds`, and `fail` fails."""

    def __init__(self):
        self.calls = []
        self.cancelled = []
        self.called = anyio.Event()

    async def __call__(self, name, arguments):
        self.calls.append((name, arguments))
        self.called.set()
        if name == "fail":
            return Result.error("no such order")
        if name == "slow":
            try:
                await anyio.sleep(arguments["seconds"])
            except anyio.get_cancelled_exc_class():
                self.cancelled.append(arguments)
                raise
        return Result(json.dumps(arguments))


def is_ask(name):
    return name == "ask"


async def run(sandboxes, code, *, session="main", tools=None):
    script = await sandboxes.start(session, Job(code, TOOLS))
    return await script.run(tools or Tools(), external=is_ask)


async def follow(sandboxes, before, code, *, owner="ann", tools=None, **options):
    """Runs a script from the variables of an earlier one, or from none."""
    script = sandboxes.begin(Job(code, TOOLS, owner, **options), before and before.variables)
    return await script.run(tools or Tools(), external=is_ask)


async def until(condition):
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.02)
