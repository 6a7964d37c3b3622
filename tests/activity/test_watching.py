"""Activity outside the reply: the live stream, `ptc-bridge watch`, and progress on the MCP front."""

import json
import subprocess

import anyio
import httpx2
import pytest

from bridge.gate import operator_token
from bridge.testing import Call, Say
from tests.activity.test_in_reply import SLOW
from tests.support.commands import cli, started
from tests.support.mcp_front import DOORS, front
from tests.support.proxy import KEY, find, text_of
from tests.support.redis import redis_server  # noqa: F401

ASKS = {"engine": "direct", "rules": [{"effect": "ask", "tools": ["k__write"]}]}
WRITE = (find("k__write"), Call("k__write", {"entry": 1}), Say("Done."))
QUESTION = [{"role": "user", "content": "Go"}]


async def events_of(url, headers):
    async with (
        httpx2.AsyncClient(trust_env=False, timeout=30) as http,
        http.stream("GET", url, headers=headers) as response,
    ):
        assert response.status_code == 200
        async for line in response.aiter_lines():
            if line.startswith("data:"):
                yield json.loads(line[5:])


async def statuses(url, *each_headers):
    found = {}

    async def get(n, headers):
        async with (
            httpx2.AsyncClient(trust_env=False) as http,
            http.stream("GET", url, headers=headers) as got,
        ):
            found[n] = got.status_code

    async with anyio.create_task_group() as tasks:
        for n, headers in enumerate(each_headers):
            tasks.start_soon(get, n, headers)
    return [found[n] for n in range(len(found))]


@pytest.mark.parametrize("way", ["same replica", "through SQLite", "through Redis"])
async def test_a_turn_is_watched_live_by_its_caller_and_the_operator_alone(request, rig, way):
    rig.play(*WRITE)
    settings = ASKS | {"operators": {"scraper": {"token": "metrics-0123456789abcdef", "roles": ["metrics"]}}}
    if "Redis" in way:
        settings["store"] = request.getfixturevalue("redis_server").url
    proxy = await rig.start(**settings)
    door = proxy if way == "same replica" else await rig.start(**settings)
    own, operator = {"x-api-key": KEY}, {"authorization": f"Bearer {operator_token(proxy.bridge.config)}"}
    others = ({"x-api-key": "another-key"}, own | {"x-bridge-user": "eve"}, {})
    scraper = {"authorization": "Bearer metrics-0123456789abcdef"}
    seen = []
    async with proxy.client.messages.stream(messages=QUESTION, **proxy.chat().params) as stream:
        url = f"{door.url}/turns/{stream.response.headers['x-bridge-turn']}/events"
        async for event in events_of(url, own):
            seen.append(event)
            if event.get("kind") == "approval":
                assert await statuses(url, operator, scraper, *others) == [200, 403, 404, 404, 404]
                async with httpx2.AsyncClient(trust_env=False) as http:
                    await http.post(door.url + event["url"], headers=operator, json={"approve": True})
        assert text_of(await stream.get_final_message()) == "Done."
    assert [event.get("kind") or event["outcome"] for event in seen] == [
        "search",
        "approval",
        "write",
        "end_turn",
    ]
    assert (seen[2]["tool"], seen[2]["arguments"]) == ("k__write", {"entry": 1})
    assert [event async for event in events_of(url, operator)] == seen
    assert await statuses(url, *others) == [404] * 3
    assert await statuses(f"{door.url}/events", own, scraper, operator) == [401, 403, 200]


async def test_nothing_is_published_while_nobody_watches(rig):
    rig.play(find("k__sleep"), Call("k__sleep", {"seconds": 1.2}), Say("Done."))
    proxy = await rig.start(engine="direct")
    await proxy.chat().say("Go")
    assert await proxy.bridge.store.scan("live:") == []


async def line(stream):
    with anyio.fail_after(60):
        return await anyio.to_thread.run_sync(stream.readline, abandon_on_cancel=True)


@pytest.mark.parametrize("way", ["--store", "--url"])
async def test_watch_shows_every_turn_or_one(rig, way):
    rig.play(*WRITE)
    proxy = await rig.start(engine="direct")
    operator_token(proxy.bridge.config)
    where = (way, proxy.url if way == "--url" else proxy.bridge.config.store)
    with started("watch", *where, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as watch:
        assert "Watching every turn" in await line(watch.stderr)
        await (chat := proxy.chat()).say("Go")
        turn, lines = chat.headers["x-bridge-turn"], [await line(watch.stdout) for _ in range(3)]
    assert f'{turn}  Wrote with `k__write` `{{"entry":1}}`' in lines[1]
    assert "The turn ended: end_turn" in lines[2]
    done = await anyio.to_thread.run_sync(lambda: cli("watch", turn, "--json", *where))
    assert [json.loads(event).get("kind") for event in done.stdout.splitlines()] == ["search", "write", None]
    done = await anyio.to_thread.run_sync(lambda: cli("watch", "nothing", *where, status=1))
    assert "There is no turn with the id 'nothing'" in done.stderr


async def test_watch_may_start_before_the_first_bridge(rig):
    with started("watch", stderr=subprocess.PIPE, text=True) as watch:
        assert "Waiting for a bridge" in await line(watch.stderr)
        await rig.start(engine="direct", store=None)
        assert "Watching every turn" in await line(watch.stderr)


@pytest.mark.parametrize(("transport", "mode"), DOORS[1:3])
async def test_an_mcp_client_gets_the_steps_and_a_servers_own_figures(tmp_path, transport, mode):
    seen = []

    async def note(progress, total, message):
        seen.append((progress, total, message))

    settings = {"servers": {"slow": SLOW}, "rules": [{"effect": "allow", "tools": ["*"]}]}
    async with front(transport, tmp_path, settings, mode=mode) as client:
        await client.call_tool("search_tools", {"query": "work"})
        script = 'await slow__work({"steps": 3})\nawait slow__work({"steps": 2})'
        await client.call_tool("run_python", {"code": script}, progress_callback=note)
    values = [value for value, _, _ in seen]
    assert values == sorted(set(values))
    assert (2, 3, "step 2") in seen
    messages = [message for _, _, message in seen]
    assert messages[0] == "Running a script of 2 lines" and 'Ran `slow__work` `{"steps":3}`' in messages
