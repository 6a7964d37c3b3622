"""`/responses/input_tokens` counts the first round that the same request would send."""

import pytest

from bridge.testing import Say
from tests.support.playback import MODEL
from tests.support.proxy import MODEL as CLAUDE
from tests.support.proxy import code, find


@pytest.mark.parametrize("wire", ["responses"])
@pytest.mark.parametrize("history", ["sent", "previous_response_id", "conversation"])
async def test_the_count_has_the_bridges_tools_and_the_hidden_rounds(rig, history):
    rig.play(find("k__rows"), code("print(await k__rows({'count': 30}))"), Say("Thirty."), Say("Yes."))
    proxy = await rig.start()
    responses, asked = proxy.client.responses, {"input": [{"role": "user", "content": "Count them"}]}
    if history == "conversation":
        asked["conversation"] = (await proxy.client.conversations.create()).id
    for _ in range(2):
        passes = len(rig.api.contexts)
        counted = await responses.input_tokens.count(model=MODEL, **asked)
        assert len(rig.api.contexts) == passes
        reply = await responses.create(model=MODEL, **asked)
        assert counted.input_tokens == rig.api.contexts[passes].tokens
        before = [*asked["input"], *(item.to_dict() for item in reply.output)] if history == "sent" else []
        asked["input"] = [*before, {"role": "user", "content": "Sure?"}]
        if history == "previous_response_id":
            asked[history] = reply.id
    assert len(await proxy.bridge.store.scan("turn:")) == 2


@pytest.mark.parametrize("wire", ["responses", "messages"])
async def test_with_nothing_to_add_it_is_the_clients_own_and_no_turn(rig, wire):
    proxy = await rig.start(servers={}, rules=[])
    if wire == "responses":
        count, body = proxy.client.responses.input_tokens.count, {"model": MODEL, "input": "Hello"}
    else:
        messages = [{"role": "user", "content": "Hello"}]
        count, body = proxy.client.messages.count_tokens, {"model": CLAUDE, "messages": messages}
    assert (await count(**body)).input_tokens and rig.api.requests[-1].body == body
    assert await proxy.bridge.store.scan("turn:") == []
