"""The comparisons with peers. Each function measures one kind of work, and returns its lines."""

import os
import random
import sys
from contextlib import AsyncExitStack
from functools import partial
from itertools import cycle, islice
from statistics import median

import anyio
from anthropic import AsyncAnthropic
from anthropic.lib.tools.mcp import async_mcp_tool
from mcp import Client, StdioServerParameters

from . import tasks
from .catalogs import NOUNS, VERBS
from .clients import Chat, StreamedCompletions, StreamedResponses, call, check
from .lab import BRIDGE, LOCAL, READY
from .peers import KEY, MODEL
from .processes import Failed, Meter, environment
from .race import Line, Side, race

LARGE_TURNS, LARGE_TURN_BYTES = 40, 10_000
IDLE_SECONDS = 2
CODE_EXECUTION = "code_execution_20260120"
GATEWAY = {"type": "mcp", "server_url": "litellm_proxy/mcp/remote", "require_approval": "never"}
EMPTY = "empty MCP server"
# This process, where a peer is a library.
HERE = Meter(os.getpid(), helpers=False)


def time_and_cpu(work, costs, peer, goal):
    ours, theirs = costs["bridge"], costs[peer]
    return [
        Line(f"{work}: time", ours.seconds, peer, theirs.seconds, goal),
        Line(f"{work}: CPU", ours.cpu, peer, theirs.cpu, None),
    ]


async def per_request(lab, work, job, relay_goal, *, goal=1 / 8, history=0, stream=False, openai=None, batch):
    """Every side gets the same requests. Only the bridge has to attach tools to them.

    `openai` is the class of client, for one of OpenAI's formats.
    """

    async def outside_the_standin(chat):
        seconds, busy = await chat.ask(job)
        return seconds - busy

    programs = {"none": lab.standin, "relay": lab.relay, "LiteLLM": lab.litellm, "bridge": lab.bridge}
    sides = {}
    for name, start in programs.items():
        program = await start()
        if openai:
            chat = openai(lab, program.url + ("" if name == "LiteLLM" else "/openai"))
        else:
            chat = Chat(lab, program.url, stream=stream)
        # The conversation grows through the side itself, so the bridge has a record of each turn.
        for turn in range(history):
            words = random.Random(turn).choices((*NOUNS, *VERBS, '"the"', "and\n"), k=LARGE_TURN_BYTES)
            await chat.ask(tasks.SHORT, preface=[" ".join(words)[: LARGE_TURN_BYTES - 700]], remember=True)
        sides[name] = Side(partial(outside_the_standin, chat), program.meter)
    costs = await race(sides, rounds=7, batch=batch, warm_up=5)
    check(chat.headers["x-bridge-engine"], "local" if openai else "container")
    check(chat.headers["x-bridge-history"], "restored" if history else "new")
    added = {name: cost.seconds - costs["none"].seconds for name, cost in costs.items()}
    return [
        Line(f"{work}: CPU", costs["bridge"].cpu, "LiteLLM", costs["LiteLLM"].cpu, goal),
        Line(f"{work}: CPU", costs["bridge"].cpu, "bare relay", costs["relay"].cpu, relay_goal),
        Line(f"{work}: added latency", added["bridge"], "LiteLLM", added["LiteLLM"], 1 / 8),
    ]


async def small(lab):
    return await per_request(lab, "Small request", tasks.SHORT, 9, batch=30)


async def small_streamed(lab):
    return await per_request(lab, "Small, streamed", tasks.SHORT, 9, goal=0.08, stream=True, batch=30)


async def large(lab):
    return await per_request(
        lab, "400 KB, streamed", tasks.LONG, 4, goal=0.04, history=LARGE_TURNS, stream=True, batch=8
    )


async def chat_small(lab):
    work = "Chat Completions, small, streamed"
    return await per_request(lab, work, tasks.SHORT, 9, openai=StreamedCompletions, batch=30)


async def chat_large(lab):
    work = "Chat Completions, 400 KB, streamed"
    return await per_request(
        lab, work, tasks.LONG, 5, history=LARGE_TURNS, openai=StreamedCompletions, batch=8
    )


async def responses_small(lab):
    work = "Responses, small, streamed"
    return await per_request(lab, work, tasks.SHORT, 9, openai=StreamedResponses, batch=30)


async def responses_large(lab):
    work = "Responses, 400 KB, streamed"
    return await per_request(lab, work, tasks.LONG, 5, history=LARGE_TURNS, openai=StreamedResponses, batch=8)


async def long_conversation(lab):
    """Every other earlier turn made a call, as the timed one does."""
    program, sides = await lab.bridge(), {}

    async def work(chat):
        seconds, _ = await chat.ask(tasks.ONE_CALL)
        return seconds

    for number in (5, 500):
        chat = Chat(lab, program.url, stream=True)
        for job in islice(cycle((tasks.SHORT, tasks.ONE_CALL)), number - 1):
            await chat.ask(job, remember=True)
        sides[number] = Side(partial(work, chat), program.meter)
    costs = await race(sides, rounds=7, batch=5)
    return [Line("Turn 500 of a conversation: CPU", costs[500].cpu, "turn 5", costs[5].cpu, 3)]


def whole_turn(lab, program, job, **params):
    async def work():
        seconds, _ = await Chat(lab, program.url, **params).ask(job)
        return seconds

    return Side(work, program.meter)


async def turn(lab):
    """LiteLLM is told which server to use. The bridge has to find the tool among all of them."""
    sides = {
        "bridge": whole_turn(lab, await lab.bridge(), tasks.TURN),
        "LiteLLM": whole_turn(lab, await lab.litellm(), tasks.TURN, tools=[GATEWAY]),
    }
    return time_and_cpu("Turn with 20 calls", await race(sides, rounds=7, batch=3), "LiteLLM", 1 / 5)


async def pause(lab):
    """Both sides run the same script in the stand-in's container."""
    async with (
        Client(StdioServerParameters(**LOCAL)) as server,
        AsyncAnthropic(base_url=(await lab.standin()).url, api_key=KEY, max_retries=0) as api,
    ):
        listed = (await server.list_tools()).tools
        tools = [async_mcp_tool(tool, server.session, allowed_callers=[CODE_EXECUTION]) for tool in listed]

        async def run_tools():
            reply = await api.beta.messages.tool_runner(
                model=MODEL,
                max_tokens=4000,
                tools=[{"type": CODE_EXECUTION, "name": "code_execution"}, *tools],
                messages=[{"role": "user", "content": tasks.PAUSE.question(next(lab.numbers))}],
            ).until_done()
            check(reply.content[-1].text, tasks.PAUSE.answer)

        sides = {
            "bridge": whole_turn(lab, await lab.bridge(), tasks.PAUSE),
            "SDK tool runner": Side(run_tools, HERE),
        }
        costs = await race(sides, rounds=5)
    return time_and_cpu("Pause with 20 calls of 100 ms", costs, "SDK tool runner", 1 / 10)


async def over_mcp(lab, ours, theirs, *, batch, **others):
    """`ours` and `theirs` take a client that is connected over HTTP."""

    async def nothing(client):
        check(await call(client, "nothing"), "done")

    programs = {"bridge": (lab.bridge, ours), "CodeMode": (lab.codemode, theirs), EMPTY: (lab.empty, nothing)}
    async with AsyncExitStack() as stack:
        sides = {}
        for name, (start, work) in programs.items():
            program = await start()
            client = await stack.enter_async_context(Client(f"{program.url}/mcp"))
            sides[name] = Side(partial(work, client), program.meter)
        return await race(sides | others, rounds=7, batch=batch, warm_up=2)


def beside_codemode(work, costs, goal):
    floor = Line(f"{work}: time", costs["bridge"].seconds, EMPTY, costs[EMPTY].seconds, None)
    return [*time_and_cpu(work, costs, "CodeMode", goal), floor]


def squares(count):
    return str(sum(n * n for n in range(2, count + 2)))


async def scripts(lab, count, **settings):
    loop = f"total = 0\nfor n in range(2, {count + 2}):\n    total += int(await %s{{'n': n}}))\n%s(total)"

    async def ours(client):
        check(await call(client, "run_python", code=loop % ("work__square(", "print")), squares(count))

    async def theirs(client):
        code = loop % ("call_tool('work_square', ", "return ")
        check(await call(client, "execute", code=code), squares(count))

    return await over_mcp(lab, ours, theirs, **settings)


async def script1(lab):
    return beside_codemode("Script of 1 call", await scripts(lab, 1, batch=15), 0.33)


async def script100(lab):
    async with Client(StdioServerParameters(**LOCAL)) as server:

        async def bare():
            check(str(sum([int(await call(server, "square", n=n)) for n in range(2, 102)])), squares(100))

        costs = await scripts(lab, 100, batch=3, **{"bare MCP SDK": Side(bare, HERE)})
    work = "Script of 100 calls"
    return [*time_and_cpu(work, costs, "CodeMode", 0.1), *time_and_cpu(work, costs, "bare MCP SDK", 2)]


async def search(lab):
    async def find(tool, client):
        found = await call(client, tool, query=f"list the inventory rows for order {next(lab.numbers)}")
        if "_inventory" not in found:
            raise Failed(f"The search did not find the tool: {found[:1000]}")

    costs = await over_mcp(lab, partial(find, "search_tools"), partial(find, "search"), batch=15)
    return beside_codemode("Search", costs, 0.28)


async def start(lab):
    upstream, servers = (await lab.standin()).url, await lab.servers()
    samples = {"bridge": [], "litellm": []}
    for _ in range(3):
        for name, launch in (("bridge", lab.new_bridge), ("litellm", lab.new_litellm)):
            with launch(upstream, servers) as program:
                seconds = await program.ready(lab.http, READY[name])
                cpu = program.meter.cpu_since({})
                await anyio.sleep(IDLE_SECONDS)
                samples[name].append((seconds, cpu, sum(program.meter.memory())))
                await Chat(lab, program.url).ask(tasks.SHORT)
    ours, theirs = ([*map(median, zip(*each, strict=True))] for each in samples.values())
    return [
        Line("Start to ready: time", ours[0], "LiteLLM", theirs[0], 1 / 4),
        Line("Start to ready: CPU", ours[1], "LiteLLM", theirs[1], None),
        Line("Idle memory", ours[2], "LiteLLM", theirs[2], 1 / 2, "B"),
    ]


async def help_text(lab):
    async def run(expected, *command):
        done = await anyio.run_process(command, env=environment(lab.folder))
        check(done.stdout.decode()[:6], expected)

    sides = {
        "bridge": Side(partial(run, "Usage:", BRIDGE, "--help")),
        "import": Side(partial(run, "", sys.executable, "-c", "import anthropic")),
    }
    costs = await race(sides, rounds=5)
    return [Line("--help: time", costs["bridge"].seconds, "import anthropic", costs["import"].seconds, 1 / 5)]


ROWS = {
    "small": small,
    "streamed": small_streamed,
    "large": large,
    "chat": chat_small,
    "chat-large": chat_large,
    "responses": responses_small,
    "responses-large": responses_large,
    "long": long_conversation,
    "turn": turn,
    "pause": pause,
    "script1": script1,
    "script100": script100,
    "search": search,
    "start": start,
    "help": help_text,
}
