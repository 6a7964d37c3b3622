"""What the scripted model is asked, and the right answers."""

import re
from dataclasses import dataclass

from bridge.testing import Call, Task

from .programs.tools import inventory

DELTA_CHARS = 16
RESULT_SIZES = (1_000, 10_000, 100_000, 1_000_000, 10_000_000)


@dataclass(frozen=True)
class Job:
    task: Task
    answer: str

    def question(self, number):
        """No two are alike, so no side can answer from a cache."""
        return f"{self.task.prompt} This is request {number}."


def talk(prompt, answer):
    return Job(Task(prompt, answer=lambda _: answer), answer)


def total(prompt, tool, count, power):
    def direct():
        return str(sum(map(int, (yield [Call(tool, {"n": n}) for n in range(2, count + 2)]))))

    calls = f'await asyncio.gather(*(${tool}({{"n": n}}) for n in range(2, {count + 2})))'
    task = Task(prompt, tool, [tool], f"import asyncio\nprint(sum(map(int, {calls})))", direct)
    return Job(task, str(sum(n**power for n in range(2, count + 2))))


def large_result(size):
    def direct():
        [text] = yield [Call("inventory", {"n": size})]
        cut = re.search(r"[Oo]f ([\d,]+) characters", text)
        return cut[1].replace(",", "") if cut else str(len(text))

    script = f'import json\ntext = await $inventory({{"n": {size}}})\njson.loads(text)\nprint(len(text))'
    task = Task(f"List {size} bytes of inventory rows.", "inventory", ["inventory"], script, direct)
    return Job(task, str(len(inventory(size))))


SHORT = talk("What is the capital of France, and which river runs through it?", "Paris, on the Seine.")
# It streams as 200 deltas. LiteLLM ends a stream in which they are all alike.
LONG = talk(
    "Sum up our discussion so far in a few paragraphs.", "".join(f"Point {n:03} holds." for n in range(200))
)
ONE_CALL = total("Square the number two.", "square", 1, 2)
TURN = total("Cube twenty numbers and add them up.", "cube", 20, 3)
PAUSE = total("Slow square twenty numbers and add them up.", "slow_square", 20, 2)
RESULTS = {size: large_result(size) for size in RESULT_SIZES}
TASKS = [job.task for job in (SHORT, LONG, ONE_CALL, TURN, PAUSE, *RESULTS.values())]
