"""A store that release 0.1.0 wrote, as SQL, with the client's side of its one conversation.

Never write these files again: every later version must open them, whole.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from bridge.report.turn_log import read_turns
from bridge.scope import Scope

HERE = Path(__file__).parent


async def test_format_1_opens_and_its_conversation_goes_on(rig, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        database.executescript((HERE / "format_1.sql").read_text())
    proxy = await rig.start(store=str(tmp_path / "old.db"), engine="local", limits={"retention_days": 36500})
    [turn] = [turn async for turn in read_turns(proxy.bridge.store)]
    assert (turn.calls[-1].arguments, turn.scripts[0].output) == ({"count": 1}, "stored-output\n")
    assert await proxy.bridge.shapes.latest((await proxy.bridge.gate.catalog(Scope())).tools.values())
    chat = proxy.chat()
    chat.messages = json.loads((HERE / "format_1.json").read_text())
    await chat.say("Again")
    assert chat.headers["x-bridge-history"] == "restored"
    assert "stored-output" in rig.context
