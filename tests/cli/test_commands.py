import os
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from bridge.adapters.cli import main
from bridge.config import Server
from tests.support.commands import COMMAND, cli, write_config
from tests.support.mcp_kit import browse, connected
from tests.support.mcp_remote import Remote
from tests.support.outside import ROOT
from tests.support.proxy import kitchen


def test_help_imports_no_engine():
    look = "import sys, bridge.adapters.cli; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = set(subprocess.check_output([sys.executable, "-c", look], text=True).split())
    assert "click" in loaded
    assert loaded.isdisjoint({"anthropic", "anyio", "mcp", "pydantic", "rich", "structlog"})


def test_the_adapters_import_from_the_root_of_a_clone():
    # Without site-packages, no editable install can help to find them.
    subprocess.run([sys.executable, "-S", "-c", "import bridge.adapters"], cwd=ROOT, check=True)


@pytest.mark.parametrize("name", sorted(main.commands))
def test_the_manual_has_every_command_and_flag(name):
    manual = (ROOT / "docs" / "cli.md").read_text()
    common, _, rest = manual.partition("\n## `")
    section = f"\n## `{rest}".partition(f"\n## `{name}")[2].partition("\n## ")[0]
    flags = [param.opts[0] for param in main.commands[name].params if param.opts[0].startswith("--")]
    assert section and [flag for flag in flags if f"`{flag}" not in common + section] == []


def test_bash_completes_commands_flags_and_choices():
    script = """
        eval "$(ptc-bridge completion bash)"
        try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); COMPREPLY=()
                _ptc_bridge_completion ptc-bridge; echo "${COMPREPLY[@]}"; }
        try ptc-bridge doc; try ptc-bridge serve --ups; try ptc-bridge demo --engine l
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    assert cli("-c", script, command=["bash"], env={"PATH": path}).stdout == "doctor\n--upstream\nlocal\n"


async def test_login_prints_an_address_and_keeps_the_sign_in(tmp_path):
    async with Remote(tokens=set()).serving() as remote:
        config = write_config(tmp_path, {"it": {"url": remote.url}, "k": kitchen()})
        async with await anyio.open_process(
            [*COMMAND, "login", "it", "--no-browser", "--config", config]
        ) as login:
            said = b""
            while said.count(b"\n") < 2:
                said += await login.stderr.receive()
            await browse(said.decode().splitlines()[1])
            assert await login.stdout.receive() == b"Signed in to it.\n"
        async with connected(Server(url=remote.url)) as it:
            assert (await it.json("whoami"))["token"] == "issued1"
    assert "The remote ones are: it." in cli("login", "other", "--config", config, status=1).stderr
    assert "local program" in cli("login", "k", "--config", config, status=1).stderr
