"""The real Codex and opencode under `ptc-bridge run`, in a home of their own, with nothing that calls out."""

import json
import subprocess

from tests.support.claude_code import environment
from tests.support.commands import COMMAND
from tests.support.outside import program
from tests.support.proxy import KEY

CODEX_FEATURES = ("apps", "daemon_auto_start", "daemon_updates", "in_app_updates", "plugins", "remote_plugin")
CODEX_QUIET = """\
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features.unbounded_connection_retries = false
""" + "".join(f"features.{name} = false\n" for name in CODEX_FEATURES)
OPENCODE_PARTS = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE")
OPENCODE_QUIET = {f"OPENCODE_DISABLE_{part}": "1" for part in OPENCODE_PARTS} | {
    "OPENCODE_PURE": "1",
    "npm_config_offline": "true",
}


class UnderRun:
    """Each command gets a new bridge, on one store. `api` is the upstream of the Messages API."""

    def __init__(self, folder, api, *flags, **variables):
        self.home, self.project, self._flags = folder / "home", folder / "project", flags
        self.home.mkdir()
        self.project.mkdir()
        self.env = environment(self.home, api.url) | {"OPENAI_API_KEY": KEY} | variables

    def run(self, *command, status=0):
        done = subprocess.run(
            [*COMMAND, "run", *map(str, self._flags), "--", *map(str, command)],
            env=self.env,
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert done.returncode == status, done.stdout[-2000:] + done.stderr[-4000:]
        return done

    def codex(self, settings, *arguments, status=0):
        (self.home / ".codex").mkdir(exist_ok=True)
        (self.home / ".codex/config.toml").write_text(CODEX_QUIET + settings)
        return self.run(program("codex"), "exec", "--skip-git-repo-check", *arguments, status=status)

    def opencode(self, settings, *arguments):
        (self.project / "opencode.json").write_text(json.dumps({"share": "disabled", **settings}))
        self.env |= OPENCODE_QUIET
        return self.run(program("opencode"), "run", "--title", "Test", *arguments)
