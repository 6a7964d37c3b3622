"""The check by `doctor` that the proxy could listen at its address."""

import errno
from contextlib import suppress

import anyio

from ...config import Config
from ...doctor.checks import Check
from ...errors import BridgeError, ConfigError
from ...upstream.api import Request
from ...upstream.http import HttpUpstream
from .server import listen

_HEALTH_SECONDS = 2


async def check_port(config: Config) -> Check:
    place = f"{config.host}:{config.port}"
    try:
        listen(config).close()
    except ConfigError as error:
        if not isinstance(error.__cause__, OSError):
            return Check("port", "problem", str(error), "Set BRIDGE_TOKEN to a long random text.")
        if error.__cause__.errno == errno.EADDRINUSE and await _is_bridge(config):
            return Check("port", "ok", f"{place} is taken by what answers as a running bridge")
        return Check("port", "problem", str(error), "Stop what uses it, or choose another --host or --port.")
    return Check("port", "ok", f"{place} is free")


async def _is_bridge(config: Config) -> bool:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.host, config.host)
    url = f"http://[{host}]:{config.port}" if ":" in host else f"http://{host}:{config.port}"
    with anyio.move_on_after(_HEALTH_SECONDS), suppress(BridgeError):
        async with HttpUpstream(url) as other, other.send(Request("GET", "/readyz", {})) as response:
            return await anext(response.chunks, b"") in (b'{"status":"ready"}', b'{"status":"starting"}')
    return False
