"""Run the tasks, or only serve the API, with the model played through the files in a folder."""

import argparse
import json
import threading
from pathlib import Path

import anthropic
import anyio

from bridge.logs import configure_logging
from bridge.testing import StandIn
from tests.support.proxy import KEY, Chat, calls_of, proxy_for, results_for, text_of

from .player import Player
from .tasks import tasks

SYSTEM = "Answer with the tools. End your reply with a line that has the answer alone."
# An agent has tools that the task does not need.
FILLER = {f"other_tool_{n}": [] for n in range(12)}


def tools_of(task):
    named = dict.fromkeys(task.results, ()) | task.arguments | FILLER
    return [
        {
            "name": name,
            "description": f"{name.replace('_', ' ').capitalize()}.",
            "input_schema": {"type": "object", "properties": {key: {"type": "string"} for key in keys}},
        }
        for name, keys in named.items()
    ]


async def converse(client, task):
    chat, written = Chat(client.with_options(timeout=3600), system=SYSTEM, tools=tools_of(task)), []
    reply = await chat.say(task.question)
    while calls := calls_of(reply):
        written += [call.input.get("content") for call in calls if call.name == task.writes]
        reply = await chat.say(results_for(reply, lambda call: task.results.get(call.name, "Done.")))
    if task.writes:
        return written == [task.answer]
    return text_of(reply).strip().splitlines()[-1].strip('*`". ').lower() == task.answer.lower()


async def run(folder, side, seed):
    scores = {}

    async def one(name, task):
        with StandIn(player := Player(folder, name)) as api:
            if side == "bridge":
                async with proxy_for(api) as proxy:
                    is_right = await converse(proxy.client, task)
            else:
                async with anthropic.AsyncAnthropic(base_url=api.url, api_key=KEY) as client:
                    is_right = await converse(client, task)
        scores[name] = {"right": is_right, "passes": player.passes, "input_tokens": api.input_tokens}

    async with anyio.create_task_group() as group:
        for number, task in enumerate(tasks(seed), 1):
            group.start_soon(one, f"task{number:02}", task)
    totals = {
        key: sum(score[key] for score in scores.values()) for key in ("right", "passes", "input_tokens")
    }
    print(
        json.dumps({**totals, "wrong": sorted(name for name, score in scores.items() if not score["right"])})
    )


parser = argparse.ArgumentParser(
    prog="python -m benchmarks.answers", description=__doc__, epilog=Player.__doc__
)
parser.add_argument(
    "side", choices=["bridge", "classic", "api"], help="`api` only serves, and prints its URL"
)
parser.add_argument("folder", type=Path)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
options.folder.mkdir(parents=True, exist_ok=True)
configure_logging(str, level="error")
if options.side == "api":
    with StandIn(Player(options.folder, "pass")) as served:
        print(served.url, flush=True)
        threading.Event().wait()
anyio.run(run, options.folder, options.side, options.seed)
