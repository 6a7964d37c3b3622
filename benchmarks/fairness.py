"""What one user's 200 slow scripts cost another user's short one, as a ratio within the run.

    python -m benchmarks.fairness

The bridge has default limits, and the upstream is the stand-in. Exits with 1 if the short turn takes
more than twice its idle time.
"""

import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

import aiohttp
import anyio

from bridge.sandbox import build
from bridge.testing import Say, StandIn
from tests.support.commands import served, write_config
from tests.support.proxy import KEY, MODEL, code, kitchen

SLOW_SCRIPTS = 200
SAMPLES = 60
SHORT = "print(len(json.loads(await k__rows({'count': 20}))))"
SLOW = {
    "wait for a tool": "await k__sleep({'seconds': 50})",
    "compute": "while True: pass",
}


def model(view):
    """Runs the question as a script, and answers with its output."""
    return [Say(view.results[-1].text)] if view.results else code(view.question)(view)


async def turn(http, user, script):
    body = {"model": MODEL, "max_tokens": 999, "messages": [{"role": "user", "content": script}]}
    async with http.post("/v1/messages", json=body, headers={"x-bridge-user": user}) as response:
        return (await response.json())["content"][-1]["text"]


async def short_seconds(http, label):
    """The median time of a new conversation's turn."""
    seconds = []
    for number in range(SAMPLES):
        started = perf_counter()
        if (text := await turn(http, "bob", f"{SHORT}  # {label} {number}")) != "20\n":
            sys.exit(f"A short script gave: {text}")
        seconds.append(perf_counter() - started)
        await anyio.sleep(0.1)
    return median(seconds)


async def measure(url, slow):
    headers = {"x-api-key": KEY, "anthropic-version": "2023-06-01"}
    async with aiohttp.ClientSession(url, headers=headers, connector=aiohttp.TCPConnector(limit=0)) as http:
        idle = await short_seconds(http, "idle")
        async with anyio.create_task_group() as tasks:
            for number in range(SLOW_SCRIPTS):
                tasks.start_soon(turn, http, "ann", f"{slow}  # {number}")
            await anyio.sleep(2)
            busy = await short_seconds(http, "busy")
            tasks.cancel_scope.cancel()
    return idle, busy


def main():
    build()
    ratios = []
    for kind, slow in SLOW.items():
        with tempfile.TemporaryDirectory() as name, StandIn(model, record=False) as api:
            folder = Path(name)
            config = write_config(folder, {"k": kitchen()}, 'store = "store.db"\nprefetch = false')
            with served(folder, api, "--config", config, "--engine", "local") as bridge:
                bridge.event("ready")
                idle, busy = anyio.run(measure, bridge.url, slow)
        ratios.append(busy / idle)
        print(
            f"Beside {SLOW_SCRIPTS} scripts that {kind}: {busy * 1000:.1f} ms, "
            f"{ratios[-1]:.2f} times the idle {idle * 1000:.1f} ms"
        )
    sys.exit(max(ratios) > 2)


if __name__ == "__main__":
    main()
