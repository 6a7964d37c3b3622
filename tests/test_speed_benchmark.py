"""The speed benchmark's own instruments. Nothing here is timed."""

import json
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmarks.speed import catalogs, report, tasks, wide
from benchmarks.speed.clients import Chat
from benchmarks.speed.lab import open_lab
from benchmarks.speed.processes import Failed, Meter
from benchmarks.speed.race import Line, Side, race

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark needs Linux")

BURN = "import sys, time\nwhile time.process_time() < 0.2: pass\nprint(flush=True)\nsys.stdin.read()"


@pytest.mark.parametrize(("child", "counted"), [("worker.py", True), ("mcp_catalog.py", False)])
def test_cpu_includes_helpers_but_not_mcp_servers(child, counted):
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {BURN!r}, {child!r}])"
    with subprocess.Popen(
        [sys.executable, "-c", parent], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        run.stdout.readline()
        helpers = [seconds for pid, seconds in Meter(run.pid).cpu().items() if pid != run.pid]
    assert [seconds >= 0.2 for seconds in helpers] == [True] * counted


async def test_sides_take_turns_and_each_gets_to_go_first():
    order = []

    def side(name, seconds):
        async def work():
            order.append(name)
            return seconds

        return Side(work)

    costs = await race({"a": side("a", 1), "b": side("b", 3)}, rounds=2, batch=2, warm_up=0)
    assert "".join(order) == "aabbbbaa"
    assert (costs["a"].seconds, costs["b"].seconds) == (1, 3)


async def test_a_wrong_answer_ends_the_run(monkeypatch, tmp_path):
    monkeypatch.setenv("BRIDGE_CACHE_DIR", str(tmp_path))
    async with open_lab() as lab:
        chat = Chat(lab, (await lab.relay()).url, stream=True)
        await chat.ask(tasks.LONG)
        with pytest.raises(Failed, match="should be 'Lyon'"):
            await chat.ask(replace(tasks.SHORT, answer="Lyon"))


@pytest.mark.parametrize("setup", ["adopted", "responses", "mcp-stdio", "exec", "search"])
async def test_going_wide_gives_a_row_for_each_kind_of_door(setup, monkeypatch, capsys):
    monkeypatch.setattr(wide, "TOOL_COUNTS", (100,))
    async with open_lab() as lab:
        await wide.go_wide(lab, ["tools"], [setup])
    header, _, row, *_ = (line.split("|") for line in capsys.readouterr().out.splitlines() if "|" in line)
    cells = dict(zip(map(str.strip, header), map(str.strip, row), strict=True))
    assert cells[wide.FIRST] == setup
    assert cells["100"].endswith("s") and int(cells["Peak memory"].removesuffix(" MiB")) > 0
    assert bool(cells["Gap"]) == (setup in wide.DOORS)


def test_without_the_real_catalogs_one_of_like_size_is_made(monkeypatch, tmp_path):
    monkeypatch.setattr(catalogs, "LIVE", tmp_path / "absent")
    tools = [tool for tools in catalogs.standard().values() for tool in tools]
    assert len({tool["name"] for tool in tools}) == 266
    assert 300_000 < len(json.dumps(tools)) < 380_000
    assert "generated" in catalogs.origin()


def test_the_table_and_chart_show_what_is_missed():
    lines = [Line("a < b", 1, "x", 10, 1 / 8), Line("c", 2, "x", 10, 1 / 8), Line("d", 9, "x", 10, None)]
    assert [row.split("|")[-2].strip() for row in report.table(lines).splitlines()[2:]] == [
        "met",
        "**missed**",
        "",
    ]
    texts = [node.text for node in ElementTree.fromstring(report.svg(lines)).findall("{*}text")]
    assert texts[1:] == ["a < b (x)", "80%", "c (x)", "160%"]
