"""The `ptc-bridge` command as a user runs it: in a process of its own."""

import json
import os
import pty
import select
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

COMMAND = [sys.executable, "-m", "bridge.adapters.cli"]
PATIENCE = 60


def cli(*args, input=b"", env=None, status=0, command=COMMAND, cwd=None):
    done = subprocess.run(
        [*command, *map(str, args)], input=input, capture_output=True, env=os.environ | (env or {}), cwd=cwd
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done


def write_config(folder, servers, toml=""):
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
    (path := folder / "bridge.toml").write_text(f'import = ["mcp.json"]\n{toml}')
    return path


def eventually(look):
    deadline = time.monotonic() + PATIENCE
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def is_running(pid):
    """A zombie that nothing reaps has ended all the same."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def descendants(pid):
    rows = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True).splitlines()
    found = [pid]
    for parent in found:
        found += [int(row.split()[0]) for row in rows if int(row.split()[1]) == parent]
    return found[1:]


@contextmanager
def started(*args, env=None, **streams):
    with subprocess.Popen([*COMMAND, *map(str, args)], env=os.environ | (env or {}), **streams) as process:
        try:
            yield process
        finally:
            process.kill()


class Served:
    def __init__(self, process, log_file: Path):
        self.process, self._log_file = process, log_file
        self.url = self.event("listening")["url"]

    def log(self):
        """Every line must be JSON."""
        return [json.loads(line) for line in self._log_file.read_text().split("\n")[:-1]]

    def event(self, name):
        return eventually(lambda: next((line for line in self.log() if line["event"] == name), None))

    def get(self, path, **headers):
        return httpx2.get(self.url + path, headers=headers, trust_env=False)


@contextmanager
def served(folder, api, *args, env=None):
    log_file = folder / "serve.log"
    with (
        log_file.open("w") as log,
        started("serve", "--port", 0, "--upstream", api.url, *args, env=env, stderr=log) as process,
    ):
        yield Served(process, log_file)


class Terminal:
    def __init__(self, process, descriptor):
        self.process, self._descriptor, self.screen = process, descriptor, b""
        self._read_to = 0

    def expect(self, text):
        while (at := self.screen.find(text.encode(), self._read_to)) < 0:
            assert select.select([self._descriptor], [], [], PATIENCE)[0], self.screen
            more = b""
            with suppress(OSError):
                more = os.read(self._descriptor, 65536)
            assert more, self.screen
            self.screen += more
        self._read_to = at + len(text.encode())

    def type(self, text):
        os.write(self._descriptor, text.encode())


@contextmanager
def on_terminal(*args):
    ours, theirs = pty.openpty()
    env = {"TERM": "xterm", "NO_COLOR": ""}
    try:
        with started(*args, env=env, stdin=theirs, stdout=theirs, stderr=theirs) as process:
            os.close(theirs)
            yield Terminal(process, ours)
    finally:
        os.close(ours)
