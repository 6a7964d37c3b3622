import os
import pty
import subprocess
from string import Template

import pytest
from click.testing import CliRunner

from bridge.adapters.cli import main
from bridge.testing import BUDGET_TASK, budget_answer
from tests.support.commands import COMMAND
from tests.support.mcp_front import write_config
from tests.support.proxy import hr, kitchen, logged_calls


@pytest.fixture
def execute(tmp_path):
    def execute(script, *flags, file="-", **servers):
        config = write_config(tmp_path, servers=servers)
        return CliRunner().invoke(main, ["exec", file, "--config", config, *flags], input=script)

    return execute


def test_the_task_is_answered(execute):
    script = Template(BUDGET_TASK.script).substitute({name: f"hr__{name}" for name in BUDGET_TASK.tools})
    done = execute(script, hr=hr())
    assert done.exit_code == 0
    assert budget_answer() in done.stdout


def test_a_file_with_a_bom_and_crlf_prints_all_of_its_output(execute, tmp_path):
    path = tmp_path / "script.py"
    path.write_bytes('text = """é\r\n"""\r\nprint(text * 100_000, end="\\x1b[0m")\r\n'.encode("utf-8-sig"))
    done = execute(None, file=str(path))
    assert (done.exit_code, done.stdout) == (0, "é\n" * 100_000 + "\x1b[0m")


def test_a_failed_script_exits_with_1_and_says_what_it_wrote(execute):
    done = execute("await k__write({'count': 1})\nprint('so far')\n1 / 0", "--allow", "k__*", k=kitchen())
    assert done.exit_code == 1
    assert done.stdout.startswith("so far\n")
    assert "ZeroDivisionError" in done.stdout
    assert 'k__write({"count":1})' in done.stderr


def test_a_tool_that_is_left_out_does_not_run_and_the_flag_is_named(execute, tmp_path):
    done = execute("await k__write({})", k=kitchen(tmp_path / "calls"))
    assert (done.exit_code, logged_calls(tmp_path / "calls")) == (1, [])
    assert "--allow 'k__write'" in done.stdout


def test_a_file_that_is_missing_or_not_text_is_named(execute):
    assert "No such file" in execute(None, file="missing.py").stderr
    assert "not UTF-8" in execute("print(1)".encode("utf-16")).stderr


def test_a_long_wait_for_the_sandbox_is_explained(execute, monkeypatch):
    monkeypatch.setattr("bridge.commands.exec_script._BUILDING_AFTER_SECONDS", 0)
    done = execute("print(1)")
    assert (done.stdout, done.stderr) == ("1\n", "The sandbox is built once, which can take a minute.\n")


def test_a_terminal_is_asked_for_approval_and_gets_no_escape_codes(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("print(await k__write({'count': 1}), '\\x1b]0;title')")
    config = write_config(tmp_path, servers={"k": kitchen()}, default="ask")
    ours, theirs = pty.openpty()
    command = [*COMMAND, "exec", script, "--config", config]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b"Run k__write? [y/N]" not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, b"y\n")
        while b"title" not in shown:
            shown += os.read(ours, 4096)
        assert process.wait() == 0
    os.close(ours)
    assert b'{"saved": {"count": 1}} \\u001b]0;title' in shown
