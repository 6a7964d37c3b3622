from unittest.mock import patch

import anyio

from bridge.adapters.http import service
from bridge.config.models import Config
from bridge.scope import Scope
from tests.support.proxy import kitchen


async def test_the_index_is_built_for_every_agent_before_any_request(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    agents = {name: {"token": f"{name}-token-0123456789abcdef"} for name in ("finance", "support")}
    config = Config.model_validate(
        {"servers": {"k": kitchen()}, "agents": agents, "port": 0, "store": "memory://"}
    )
    # The collector's and the interpreter's settings would outlast the test.
    with patch.object(service, "gc_settings"), anyio.fail_after(20):
        async with service.running_proxy(config) as (bridge, _):
            while not (await bridge.gate.catalog(Scope("finance"))).indexed:
                await anyio.sleep(0.02)
            assert (await bridge.gate.catalog(Scope("support"))).indexed
