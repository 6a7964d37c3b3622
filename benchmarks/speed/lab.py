"""All that a run starts: each part when it is first needed, and all stopped at the end."""

import json
import sys
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager
from functools import wraps
from itertools import count
from pathlib import Path

from aiohttp import ClientSession, ClientTimeout

from bridge.config.paths import cache_dir

from . import catalogs, peers
from .processes import environment, free_port, running

PROGRAMS = Path(__file__).with_name("programs")
BRIDGE = Path(sys.executable).with_name("ptc-bridge")
LOCAL = {"command": sys.executable, "args": [str(PROGRAMS / "tools.py")]}
READY = {"bridge": "/readyz", "litellm": "/health/readiness"}


def shared(start):
    @wraps(start)
    async def once(self):
        if start not in self.started:
            self.started[start] = await start(self)
        return self.started[start]

    return once


class Lab:
    def __init__(self, stack, http, folder, semantic):
        self.stack, self.http, self.folder, self.semantic = stack, http, folder, semantic
        self.started = {}
        self.numbers = count(1)
        self.stdio_servers = self.servers_for(catalogs.standard())
        # The sandbox and the search model take long to make, so only those come from the user's cache.
        (folder / "cache").mkdir()
        for name in ("sandbox", "models"):
            (cache_dir() / name).mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / "cache" / name).symlink_to(cache_dir() / name)

    def path(self, name):
        return self.folder / f"{next(self.numbers)}-{name}"

    def json_file(self, name, value):
        (path := self.path(name)).write_text(json.dumps(value))
        return path

    def launch(self, name, command, **env):
        """`command` makes the command line from a port."""
        port = free_port()
        return running(command(port), port, self.path(f"{name}.log"), environment(self.folder, **env))

    def program(self, name, *arguments, **env):
        module = f"{__package__}.programs.{name}"
        return self.launch(name, lambda port: [sys.executable, "-m", module, port, *arguments], **env)

    def bridge_settings(self):
        """Only what keeps a run apart from the user's own state."""
        return {
            "XDG_STATE_HOME": str(self.path("state")),
            "BRIDGE_CACHE_DIR": str(self.folder / "cache"),
            **({} if self.semantic else {"BRIDGE_SEMANTIC_MODEL": "off"}),
        }

    def servers_for(self, catalog):
        return catalogs.servers(catalog, self.path("catalog")) | {"work": LOCAL}

    def servers_file(self, servers):
        return str(self.json_file("mcp.json", {"mcpServers": servers}))

    def bridge_flags(self, servers):
        return ["--config", self.servers_file(servers), "--allow", "*"]

    def new_bridge(self, upstream, servers, *flags):
        command = [BRIDGE, "serve", "--upstream", upstream, *self.bridge_flags(servers), *flags]
        settings = self.bridge_settings() | {"BRIDGE_UPSTREAM_OPENAI_URL": f"{upstream}/openai"}
        return self.launch("bridge", lambda port: [*command, "--port", port], **settings)

    def new_litellm(self, upstream, servers):
        config = self.json_file("litellm.yaml", peers.litellm_config(upstream, servers))
        command = [peers.installed("litellm") / "litellm", "--config", config, "--host", "127.0.0.1"]
        return self.launch(
            "litellm",
            lambda port: [*command, "--port", port, "--num_workers", 1],
            **peers.LITELLM_ENVIRONMENT,
        )

    async def keep(self, launching, path=None):
        program = self.stack.enter_context(launching)
        await program.ready(self.http, path)
        return program

    async def standin_seconds(self):
        async with self.http.get(f"{(await self.standin()).url}/busy") as response:
            return await response.json()

    @shared
    async def standin(self):
        return await self.keep(self.program("standin"))

    @shared
    async def relay(self):
        return await self.keep(self.program("relay", (await self.standin()).url))

    @shared
    async def empty(self):
        return await self.keep(self.program("empty"))

    @shared
    async def pacer(self):
        return await self.keep(self.program("pacer", (await self.standin()).url))

    @shared
    async def servers(self):
        # LiteLLM starts a stdio server anew for each call, so the tool that it calls is on HTTP.
        return self.stdio_servers | {"remote": {"url": f"{(await self.keep(self.program('tools'))).url}/mcp"}}

    @shared
    async def bridge(self):
        launching = self.new_bridge((await self.standin()).url, await self.servers())
        return await self.keep(launching, READY["bridge"])

    @shared
    async def litellm(self):
        launching = self.new_litellm((await self.standin()).url, await self.servers())
        return await self.keep(launching, READY["litellm"])

    @shared
    async def codemode(self):
        program = [peers.installed("fastmcp") / "python", PROGRAMS / "codemode.py"]
        servers = self.json_file("servers.json", self.stdio_servers)
        return await self.keep(
            self.launch("codemode", lambda port: [*program, port, servers], **peers.FASTMCP_ENVIRONMENT)
        )


@asynccontextmanager
async def open_lab(*, semantic=False):
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ptc-bridge-speed-")))
        http = await stack.enter_async_context(ClientSession(timeout=ClientTimeout(sock_read=300)))
        yield Lab(stack, http, folder, semantic)
