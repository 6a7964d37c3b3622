import os
import socket
import sys

import anyio

from bridge.adapters.http.service import running_proxy
from bridge.config import Config


async def probe(port, *flags):
    command = [sys.executable, "-X", "importtime", "-m", "bridge.adapters.cli", "probe", *flags]
    # A pod's proxy for outgoing traffic must not get the probe.
    env = os.environ | {"BRIDGE_PORT": str(port), "http_proxy": "http://127.0.0.1:1", "no_proxy": ""}
    done = await anyio.run_process(command, env=env, check=False)
    return done.returncode, done.stderr.decode()


async def test_a_bridge_that_waits_for_a_server_is_alive_but_not_ready():
    silent = {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}
    config = Config(port=0, store="memory://", servers={"silent": silent}, agents={"a": {"token": "secret"}})
    async with running_proxy(config) as (_, url):
        port = url.rpartition(":")[2]
        status, imports = await probe(port)
        assert status == 0
        assert "click" in imports and "pydantic" not in imports and "anyio" not in imports
        status, message = await probe(port, "--ready")
        assert status == 1 and "/readyz answered 503" in message


async def test_a_bridge_with_nothing_to_wait_for_is_ready():
    async with running_proxy(Config(port=0, store="memory://")) as (bridge, url):
        await bridge.ready()
        assert (await probe(url.rpartition(":")[2], "--ready"))[0] == 0


async def test_a_port_that_never_answers_fails():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        status, message = await probe(listener.getsockname()[1])
    assert status == 1 and "No bridge answers" in message and "Traceback" not in message
