"""Redaction through a whole bridge: it hides what it should, and damages nothing."""

import json
from contextlib import asynccontextmanager

import platformdirs
import pytest

from bridge.config import Config, OAuth, Server
from bridge.gate import CallContext
from bridge.redaction_mark import REDACTED
from bridge.runtime import open_bridge
from bridge.scope import Scope
from bridge.servers.oauth import login
from tests.support.commands import cli, write_config
from tests.support.mcp_kit import browse
from tests.support.mcp_remote import Remote
from tests.support.outside import program
from tests.support.proxy import kitchen

TOKEN = "ghp_4bC9xQ2mZr7Lk1Tn8VwY"
ANYONE = CallContext(Scope())


@asynccontextmanager
async def gate_for(**servers):
    config = Config(store="memory://", servers=servers, rules=[{"effect": "allow", "tools": ["*"]}])
    async with open_bridge(config) as bridge:
        await bridge.ready()
        yield bridge.gate


def test_a_script_cannot_write_the_mark_over_a_token_but_can_edit_around_it(tmp_path):
    (env := tmp_path / ".env").write_text(f"GITHUB_TOKEN={TOKEN}\nDEBUG=0\n")
    (tmp_path / "orders.json").write_text(
        json.dumps([{"stage": "production", "total": n} for n in (100, 250)])
    )
    servers = {
        "fs": {"command": program("mcp-server-filesystem"), "args": [str(tmp_path)]},
        "k": kitchen() | {"env": {"GITHUB_TOKEN": TOKEN, "AUTH_REALM": "production"}},
    }
    script = f"""
import json
orders = json.loads(await fs__read_text_file({{"path": "{tmp_path}/orders.json"}}))
print("sum", sum(order["total"] for order in orders if order["stage"] == "production"))
text = await fs__read_text_file({{"path": "{env}"}})
await fs__edit_file({{"path": "{env}", "edits": [{{"oldText": "DEBUG=0", "newText": "DEBUG=1"}}]}})
try:
    print(await fs__write_file({{"path": "{env}", "content": text.replace("DEBUG=0", "DEBUG=2")}}))
except Exception as error:
    print(error)
"""
    done = cli(
        "exec", "--config", write_config(tmp_path, servers), "--allow", "fs__*", "-", input=script.encode()
    )
    assert env.read_text() == f"GITHUB_TOKEN={TOKEN}\nDEBUG=1\n"
    assert "sum 350" in done.stdout and "stands for a secret" in done.stdout
    assert TOKEN not in done.stdout + done.stderr


async def test_no_call_may_hold_the_mark():
    async with gate_for(k=kitchen()) as gate:
        catalog = await gate.catalog(Scope(), [{"name": "save", "input_schema": {"type": "object"}}], "key")
        marked = {"rows": [{"key": REDACTED}]}
        refusals = [(await gate.call(ANYONE, name, marked)).result for name in ("k__write", "k__echo")]
        refusals.append(gate.check_adopted(ANYONE, catalog.tools["save"], marked))
        assert all(each.is_error and "stands for a secret" in each.text for each in refusals)
        assert (await gate.call(ANYONE, "k__write", {"text": "[redacted]"})).status == "ok"


@pytest.mark.parametrize("grant", ["login", "client credentials"])
async def test_a_token_that_the_bridge_obtained_is_redacted_also_after_a_refresh(grant):
    async with Remote(tokens=set()).serving() as remote:
        oauth = OAuth(client_id="bridge", client_secret="made-up", issuer=remote.origin)
        server = Server(url=remote.url, oauth=None if grant == "login" else oauth)
        if grant == "login":
            await login("it", server, open_url=browse)
        async with gate_for(it=server, k=kitchen()) as gate:
            for _ in range(2):
                results = [(await gate.call(ANYONE, name, {})).result for name in ("it__whoami", "it__leak")]
                assert json.loads(results[0].text)["token"] == REDACTED and "issued" not in repr(results)
                assert all("replaced a secret" in result.note for result in results)
                remote.tokens.clear()
            assert len(remote.grants) == 2
            if grant == "login":
                [file] = platformdirs.user_state_path("ptc-bridge").rglob("*.sqlite3")
                assert '"refresh_token":"again"' in (saved := file.read_text(errors="replace"))
                assert "again" not in gate.scrub(saved)
