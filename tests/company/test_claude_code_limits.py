"""The real Claude Code stops at a refusal, and shows its user why."""

import anyio
import pytest

from bridge.testing import Call, Say
from tests.support.claude_code import ClaudeCode
from tests.support.proxy import turns


@pytest.mark.parametrize(
    ("limit", "rounds"),
    [
        ({"budgets": [{"dollars": 0}]}, 0),
        ({"budgets": [{"dollars": 0.000001}]}, 1),
        ({"rate_limits": [{"requests": 1, "seconds": 10**9}]}, 1),
    ],
)
async def test_it_does_not_retry_in_a_loop(rig, tmp_path, limit, rounds):
    rig.play([Say("Looking."), Call("k__echo", {"count": 1})], [Say("Done.")])
    proxy = await rig.start(engine="direct", search="off", **limit)
    with pytest.raises(AssertionError, match="takes requests again at"):
        await anyio.to_thread.run_sync(ClaudeCode(tmp_path, proxy.url).ask, "Echo.")
    assert len(turns(rig.api)) == rounds
    assert proxy.bridge.requests_seen == 1
