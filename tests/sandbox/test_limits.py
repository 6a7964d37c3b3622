"""Whatever a script does, it ends in a clear error and the next one runs."""

import socket

import pytest

from bridge.config.models import MB, Limits
from bridge.sandbox import Finished, Sandboxes
from tests.support.scripts import Tools, run

CPU = {"script_cpu_seconds": 0.3}
WALL = {"script_wall_seconds": 1}
MEMORY = {"script_memory_bytes": 96 * MB}
STUBBORN = "while True:\n    try: {}\n    except BaseException: pass"


@pytest.mark.parametrize(
    ("limits", "code", "words", "lost"),
    [
        (CPU, "while True: pass", "0.3 s of CPU time", True),
        (CPU, "import re; re.match('(a+)+b', 'a' * 99)", "0.3 s of CPU time", True),
        (CPU, "import asyncio\nwhile True: await asyncio.sleep(0)", "0.3 s of CPU time", True),
        ({}, "import time; time.sleep(3600)", "may run or sleep for 90 s", False),
        ({}, "import asyncio; await asyncio.sleep(float('inf'))", "may run or sleep for 90 s", False),
        (WALL, "import time\nwhile True: time.sleep(0.3)", "may run or sleep for 1 s", False),
        (WALL, "import select; select.select([], [], [], 3600)", "may run or sleep for 1 s", True),
        ({}, "import time\n" + STUBBORN.format("time.sleep(3600)"), "may run or sleep for 90 s", True),
        (MEMORY, "'x' * 10**9", "memory limit", False),
        (MEMORY, "rows = []\nwhile True: rows.append('x' * 10**5 + str(len(rows)))", "memory", True),
        (MEMORY, "rows = None\nwhile True: rows = [rows]", "memory", True),
        ({}, "while True: print('x' * 99)", "1,048,576 bytes of output", False),
        ({}, "print('é' * 10**7)", "1,048,576 bytes of output", False),
        ({}, STUBBORN.format("print('x' * 9999)"), "1,048,576 bytes of output", True),
        ({"script_calls": 50}, "for n in range(100_000): await echo()", "at most 50 tool calls", False),
        ({}, "import json; json.loads('[' * 10**6)", "deep recursion", True),
        ({}, "import os; os._exit(1)", "crashed", True),
        ({}, "import wit_world; wit_world.send('nonsense')", "malformed message", True),
    ],
)
async def test_a_limit_ends_the_script(limits, code, words, lost):
    async with Sandboxes(Limits(**limits)) as sandboxes:
        finished = await run(sandboxes, f"print('before')\n{code}")
        assert finished.output.startswith("before\n")
        assert words in finished.output[-400:]
        assert len(finished.output.encode()) < MB + 400
        assert (finished.failed, finished.lost, sandboxes.pool.processes) == (True, lost, not lost)
        assert ("are gone" in finished.output[-400:]) == lost
        assert await run(sandboxes, "print(await echo())") == Finished("{}\n")


async def test_a_gather_of_100_000_calls_runs_no_more_than_the_limit_and_keeps_the_variables(sandboxes):
    tools = Tools()
    code = "import asyncio\nkept = 1\nawait asyncio.gather(*(echo(n=n) for n in range(100_000)))"
    finished = await run(sandboxes, code, tools=tools)
    assert finished.failed and "at most 10,000 tool calls" in finished.output
    assert len(tools.calls) <= 10_000
    assert await run(sandboxes, "print(kept)") == Finished("1\n")


async def test_each_script_has_its_own_cpu_time():
    code = "import time\nend = time.monotonic() + 0.2\nwhile time.monotonic() < end: pass"
    async with Sandboxes(Limits(script_cpu_seconds=0.5)) as sandboxes:
        assert [await run(sandboxes, code) for _ in range(4)] == [Finished("")] * 4


async def test_there_are_no_files_network_or_environment(sandboxes, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET", "value")
    (tmp_path / "old").write_text("private")
    assert await run(sandboxes, "import os; print(dict(os.environ))") == Finished("{}\n")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        port = listener.getsockname()[1]
        for code in (
            f"open({str(tmp_path / 'old')!r})",
            f"open({str(tmp_path / 'new')!r}, 'w')",
            f"import os; os.listdir({str(tmp_path)!r})",
            f"import socket; socket.socket().connect(('127.0.0.1', {port}))",
            f"import urllib.request; urllib.request.urlopen('http://127.0.0.1:{port}')",
            f"import asyncio; await asyncio.open_connection('127.0.0.1', {port})",
            "import subprocess; subprocess.run(['true'])",
            "import asyncio; await asyncio.create_subprocess_exec('true')",
        ):
            finished = await run(sandboxes, code)
            assert finished.failed and "no network or subprocesses, and no files" in finished.output, code
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert [path.name for path in tmp_path.iterdir()] == ["old"]
