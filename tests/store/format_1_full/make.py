"""How the files beside this one were made. Never write them again: every later version must open them.

It was run in a checkout of release 0.1.0, with that release installed: `python make.py FOLDER`.
"""

import asyncio
import json
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import anthropic

from bridge.store import open_store
from bridge.testing import Call, Fail, Say, StandIn, steps
from tests.support.proxy import WEATHER, code, find, kitchen, logged_calls, proxy_for
from tests.support.redis import RedisServer

MANY_TOOLS = [
    {**WEATHER, "name": "pay", "description": "Pay a bill."},
    *({**WEATHER, "name": f"other_{n}", "description": f"Filler {n}. " * 50} for n in range(80)),
]
ECHO = code("print(await k__echo({'count': 1}), 'stored' + '-output')")
WRITE = "print(await k__write({'count': 1}))"


async def converse(api, proxy, engine, call_log):
    """The client's side of each conversation, by name."""
    chats = {}

    async def begin(name, *passes, **params):
        api.model, chats[name] = steps(*passes), proxy.chat(**params)
        with suppress(anthropic.OverloadedError):
            await chats[name].say(f"Begin {name} on {engine}")
        return chats[name]

    rows = Call("k__rows", {"count": 700})
    chat = await begin("plain", find("k__echo", "k__rows"), ECHO, Say("One."), rows, Say("Two."))
    await chat.say("More")
    chat = await begin("rebuilt", find("k__echo"), ECHO, Say("One."), Say("Two."))
    chat.messages[0]["content"] += ", edited"
    await chat.say("More")
    assert chat.headers["x-bridge-history"] == "rebuilt"
    beside = [Call("k__echo", {"note": "held-result"}), Call("get_weather")]
    await begin("paused", find("k__echo"), beside, tools=[WEATHER])
    await begin(
        "adopted", find("k__write", "pay"), code(f"{WRITE}\nprint(await pay({{}}))"), tools=MANY_TOOLS
    )
    await begin("delivered", find("k__write"), code(WRITE), Say("Saved."))
    for name, tool in (("failed", "k__write"), ("unknown", "k__crash")):
        made = len(logged_calls(call_log))
        overloaded = Fail(529, {"x-should-retry": "false"})
        api.fault = lambda body, made=made, fault=overloaded: fault if logged_calls(call_log)[made:] else None
        await begin(name, find(tool), code(WRITE.replace("k__write", tool)))
    api.fault = None
    return {name: chat.messages for name, chat in chats.items()}


async def redis_dump(database):
    """Each Redis key with its type, contents and ttl, after the release's own store wrote the entries."""
    with RedisServer() as server:
        async with open_store(server.url) as store:
            for owner, key, value, expires in database.execute(
                "SELECT owner, key, value, expires FROM entries"
            ):
                await store.put(owner, {key: value}, expires and expires - time.time())
        with server.client() as redis:
            readers = {
                b"string": lambda key: redis.get(key).decode(),
                b"hash": lambda key: {k.decode(): v.decode() for k, v in redis.hgetall(key).items()},
                b"zset": lambda key: {k.decode(): v for k, v in redis.zrange(key, 0, -1, withscores=True)},
            }
            return [
                [key.decode(), redis.type(key).decode(), redis.pttl(key), readers[redis.type(key)](key)]
                for key in sorted(redis.keys())
            ]


async def main(target, scratch):
    chats = {}
    for engine in ("container", "local"):
        settings = {
            "engine": engine,
            "servers": {"k": kitchen(scratch / "calls")},
            "store": str(scratch / "store.db"),
            "rules": [{"effect": "allow", "tools": ["k__write", "k__crash"]}],
            "prefetch": False,
        }
        with StandIn(steps()) as api:
            async with proxy_for(api, **settings) as proxy:
                chats[engine] = await converse(api, proxy, engine, scratch / "calls")
    with closing(sqlite3.connect(scratch / "store.db")) as database:
        pragmas = [
            f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};"
            for name in ("application_id", "user_version")
        ]
        (target / "sqlite.sql").write_text("\n".join([*database.iterdump(), *pragmas, ""]))
        (target / "redis.jsonl").write_text(
            "".join(json.dumps(row) + "\n" for row in await redis_dump(database))
        )
    clients = {"written_at": time.time(), "many_tools": MANY_TOOLS, "chats": chats}
    (target / "clients.json").write_text(json.dumps(clients) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(sys.argv[1]), Path(folder)))
