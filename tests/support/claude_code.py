"""The real Claude Code, in a home of its own, with a made-up key and a loopback API."""

import json
import os
import subprocess
import sys
from pathlib import Path

from bridge.config.paths import cache_dir
from tests.support.commands import COMMAND
from tests.support.outside import program
from tests.support.proxy import KEY, MODEL


def environment(home, base_url):
    """All that a program under test is given, so that none of the user's own settings reach it."""
    return {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(home),
        "ANTHROPIC_BASE_URL": base_url,
        "ANTHROPIC_API_KEY": KEY,
        "BRIDGE_CACHE_DIR": str(cache_dir()),
        "BRIDGE_SEMANTIC_MODEL": "off",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "LANGSMITH_TRACING": "false",
        "OTEL_SDK_DISABLED": "true",
    }


def write_servers(path, servers):
    path.write_text(json.dumps({"mcpServers": servers}))
    return str(path)


class ClaudeCode:
    """With `run`, a list of flags, it is started through `ptc-bridge run`."""

    def __init__(self, folder, base_url, *flags, run=None, model=MODEL, **variables):
        self.home, self.project = folder / "home", folder / "project"
        (self.home / ".claude").mkdir(parents=True)
        self.project.mkdir()
        self.env = environment(self.home, base_url) | variables
        prefix = [] if run is None else [*COMMAND, "run", *run, "--"]
        self._command = [*prefix, program("claude"), "--model", model, *flags]
        self.events, self.stderr = [], ""

    def ask(self, prompt, *flags):
        """The text of its last reply."""
        done = subprocess.run(
            [*self._command, *flags, "--output-format", "stream-json", "--verbose", "-p"],
            input=prompt,
            env=self.env,
            cwd=self.project,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr
        self.events, self.stderr = [json.loads(line) for line in done.stdout.splitlines()], done.stderr
        return next(event["result"] for event in reversed(self.events) if event["type"] == "result")

    @property
    def servers(self):
        """The MCP servers that it loaded itself."""
        start = next(event for event in self.events if event.get("subtype") == "init")
        return sorted(server["name"] for server in start["mcp_servers"])

    @property
    def calls(self):
        """The tool calls in its own log."""
        replies = (event["message"]["content"] for event in self.events if event["type"] == "assistant")
        return [block["name"] for content in replies for block in content if block["type"] == "tool_use"]
