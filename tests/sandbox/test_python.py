"""Scripts behave as they do on CPython."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bridge.config.models import MB, Limits
from bridge.result import Result
from bridge.sandbox import Finished, Sandboxes
from tests.support.outside import shared_data
from tests.support.scripts import Tools, follow, run

SAMPLES = dict(
    sample.split("\n", 1) for sample in Path(__file__).with_name("samples.txt").read_text().split("### ")[1:]
)
ON_CPYTHON = """
import ast, asyncio, json, sys
async def echo(args):
    await asyncio.sleep(0)
    return json.dumps(args)
outcome = eval(compile(sys.argv[1], "<script>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT))
if outcome:
    asyncio.run(outcome)
"""


@pytest.mark.parametrize("name", SAMPLES)
async def test_a_script_prints_what_cpython_prints(sandboxes, name):
    command = [sys.executable, "-X", "utf8", "-c", ON_CPYTHON, SAMPLES[name]]
    expected = subprocess.check_output(command, encoding="utf-8", env={**os.environ, "TZ": "UTC"})
    assert await run(sandboxes, SAMPLES[name]) == Finished(expected)


async def test_the_shared_scripts_print_what_cpython_printed(sandboxes):
    differences = {}
    for line in shared_data("scripts.jsonl").read_text().splitlines():
        sample = json.loads(line)
        # The recordings have no stderr.
        code = f"import io as _io, sys as _sys; _sys.stderr = _io.StringIO()\n{sample['code']}"
        finished = await run(sandboxes, code, session=sample["name"])
        if finished != Finished(sample["stdout"]):
            differences[sample["name"]] = finished.output
    assert differences.pop("pandas").startswith("ModuleNotFoundError: No module named 'pandas'")
    assert differences.pop("numpy").startswith("ModuleNotFoundError: No module named 'numpy'")
    # `sum` of floats has been compensated since Python 3.12.
    assert differences == {"probe_float_sum": "1.0 25.299999999999997\n"}


async def test_asyncio_run_works_beside_top_level_await(sandboxes):
    code = "import asyncio\nprint(await echo(a=1), asyncio.run(echo(a=2)), await echo(a=3))"
    assert await run(sandboxes, code) == Finished('{"a": 1} {"a": 2} {"a": 3}\n')


async def test_a_traceback_shows_only_the_scripts_lines(sandboxes):
    await run(sandboxes, "import json\nasync def load():\n    return json.loads('oops')")
    finished = await run(sandboxes, "print('before')\nawait load()")
    assert (finished.failed, finished.lost) == (True, False)
    lines = finished.output.splitlines()
    assert lines[0] == "before"
    assert [line.strip() for line in lines if "File" in line] == [
        'File "<script 2>", line 2, in <module>',
        'File "<script>", line 3, in load',
    ]
    assert "    return json.loads('oops')" in lines
    assert lines[-1].startswith("json.decoder.JSONDecodeError")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("x = (1,\nprint(", "SyntaxError"),
        ("print('\0')", "null bytes"),
        ("await no_such_tool({})", "NameError: name 'no_such_tool' is not defined"),
        ("exit(3)", "SystemExit: 3"),
        ("import sys; sys.exit('no orders')", "no orders"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("raise ValueError('\\ud800')", "ValueError: \\ud800"),
        ("def f(): f()\nf()", "RecursionError"),
        ("input()", "no standard input"),
        ("import asyncio; await asyncio.Event().wait()", "deadlock"),
        ("import sys; sys.stdout.close(); sys.stdout = None; 1 / 0", "ZeroDivisionError"),
    ],
)
async def test_a_failure_names_its_cause_and_keeps_the_variables(sandboxes, code, words):
    await run(sandboxes, "kept = 1")
    finished = await run(sandboxes, code)
    assert (finished.failed, finished.lost) == (True, False)
    assert words in finished.output
    assert await run(sandboxes, "print(kept)") == Finished("1\n")


@pytest.mark.parametrize(
    ("code", "tool"),
    [
        ("await hr__get_expences({})", "hr__get_expences"),
        ("await _1password__get({})", "_1password__get"),
        (
            "import asyncio\nasync def job(): await hr__pay()\n"
            "async with asyncio.TaskGroup() as tasks: tasks.create_task(job())",
            "hr__pay",
        ),
        ("print(totl)", None),
        ("print(__file__)", None),
    ],
)
async def test_an_unknown_name_that_looks_like_a_tool_points_to_search(sandboxes, code, tool):
    assert "search" not in (await follow(sandboxes, None, code)).output
    output = (await follow(sandboxes, None, code, search_tool="search_tools")).output
    assert "NameError" in output
    assert ("search_tools" in output) == (tool is not None)
    assert (f"There is no tool named {tool}." in output) == (tool is not None)


@pytest.mark.parametrize(
    "code",
    [
        "import pandas as pd",
        "from numpy.linalg import norm",
        "import json, pandas",
        "from json import loads; import pandas",
        "import json, \\\n    pandas",
        "def later():\n    import requests",
        "try:\n    import yaml\nexcept KeyError:\n    pass",
    ],
)
async def test_a_missing_module_fails_before_any_tool_runs(sandboxes, code):
    tools = Tools()
    finished = await run(sandboxes, f"await echo()\n{code}", tools=tools)
    assert finished.failed and "standard library" in finished.output
    assert tools.calls == []


async def test_stderr_is_kept_in_order_with_stdout(sandboxes):
    code = "import sys\nprint(1)\nprint(2, file=sys.stderr)\nsys.stdout.buffer.write(b'3')"
    assert await run(sandboxes, code) == Finished("1\n2\n3")


async def test_sessions_share_no_randomness(sandboxes):
    code = "import random as r, secrets, sqlite3, uuid\n"
    code += "print(*sqlite3.connect('').execute('select random(), hex(randomblob(8))').fetchone())\n"
    code += "print(r.random(), r.Random().random(), uuid.uuid4(), secrets.token_hex())"
    values = [
        value for n in range(5) for value in (await run(sandboxes, code, session=str(n))).output.split()
    ]
    assert len(set(values)) == 30


@pytest.mark.parametrize(
    ("code", "output"),
    [
        ("rows = [1, 'a']\nrows", "[1, 'a']\n"),
        ("print('count:')\nlen('ab')  # of letters", "count:\n2\n"),
        ("await echo(a=1)", '{"a": 1}\n'),
        ("print('sending')\nawait echo(a=1)", "sending\n"),
        ("print(1); 2", "1\n2\n"),
        ("print(\n1)", "1\n"),
        ("n = 1", ""),
        ("for n in 'ab': n", ""),
        ("", ""),
    ],
)
async def test_a_last_expression_is_echoed(sandboxes, code, output):
    assert await follow(sandboxes, None, code, echo=True) == Finished(output)


async def test_a_6_mb_literal_is_read_in_little_memory():
    rows = [{"id": n, "name": f"it's {n}", "at": (n, -1.5, None), "ok": True} for n in range(80_000)]
    text = repr({"rows": rows})
    assert len(text) > 5.5 * MB

    async def call(name, arguments):
        return Result(text)

    code = "import ast\ntext = await echo()\nprint(repr(ast.literal_eval(text)) == text)"
    async with Sandboxes(Limits(script_memory_bytes=128 * MB)) as sandboxes:
        assert await run(sandboxes, code, tools=call) == Finished("True\n")


PIECES = [
    *"[](){},:",
    " ",
    "\n",
    "'a'",
    '"b"',
    r"'\n\''",
    "b'c'",
    "1",
    "-2",
    "07",
    "1.5",
    "1e3",
    "2j",
    "None",
    "x",
]
LITERALS = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text() | st.binary(),
    lambda inner: (
        st.lists(inner, max_size=3).map(tuple) | st.lists(inner) | st.dictionaries(st.text(), inner)
    ),
    max_leaves=8,
)
TEXTS = LITERALS.map(repr) | st.lists(st.sampled_from(PIECES), max_size=8).map("".join).map(str.strip)
COMPARE = """
from guest import literals
def outcome(read, text):
    try: return repr(read(text))
    except Exception as error: return type(error)
literals.LARGE_CHARS = 0
print([t for t in {} if outcome(literals.literal_eval, t) != outcome(literals.c_literal_eval, t)])
"""


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    texts=st.lists(TEXTS | TEXTS.map("[{}]".format) | TEXTS.map("{{{}}}".format), min_size=10, max_size=20)
)
async def test_a_large_literal_is_read_as_python_reads_it(sandboxes, texts):
    assert await run(sandboxes, COMPARE.format(texts)) == Finished("[]\n")
