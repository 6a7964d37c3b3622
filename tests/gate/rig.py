"""A gate in front of a real server process, whose own log says what reached it."""

import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from bridge.config.models import Config
from bridge.gate import CallContext, Gate
from bridge.scope import Scope
from bridge.servers import Servers
from bridge.store import open_store

HR_TOKEN = "hr-9f8e7d6c5b4a/+secret"
AGENTS = {"finance": {"token": "finance-token-1"}, "support": {"token": "support-token-2"}}


def rule(effect, *tools, agents=None, groups=None, **args):
    return {"effect": effect, "tools": list(tools), "agents": agents, "groups": groups, "args": args}


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


class Rig:
    def __init__(self, folder, settings):
        self.folder = folder
        server = {
            "command": sys.executable,
            "args": [str(Path(__file__).with_name("hr_server.py"))],
            "env": {"CALL_LOG": str(folder / "calls"), "HR_TOKEN": HR_TOKEN, "PORT": "8080"},
        }
        self.settings = {
            "servers": {"hr": server},
            "agents": AGENTS,
            "audit_log": folder / "audit",
        } | settings

    def config(self, **changes):
        return Config.model_validate(self.settings | changes)

    def use(self, *rules, **changes):
        self.gate.reload(self.config(rules=list(rules), **changes))

    async def call(self, name, arguments, agent="finance", user=None, groups=None, **context):
        scope = Scope(agent, user, groups=groups)
        return await self.gate.call(CallContext(scope, **context), name, arguments, id="call-1")

    async def question(self):
        with anyio.fail_after(10):
            while not (pending := await self.gate.approvals.pending()):
                await anyio.sleep(0.01)
        return pending[0]

    def reached(self):
        return read_lines(self.folder / "calls")

    def audited(self):
        return read_lines(self.folder / "audit")


@asynccontextmanager
async def open_rig(folder, *rules, store="memory://", **settings):
    rig = Rig(folder, {"rules": list(rules), **settings})
    config = rig.config()
    async with (
        open_store(store) as rig.store,
        Servers(config.servers, config.limits, folder / "cache") as rig.servers,
    ):
        rig.gate = Gate(config, rig.servers, rig.store)
        yield rig
