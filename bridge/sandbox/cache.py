"""The one-time build of the sandbox, and where it is kept."""

import os
import subprocess
import sys
import threading
from collections import deque
from functools import cache
from pathlib import Path
from typing import Any

import structlog

from ..config.paths import cache_dir
from ..errors import SandboxError
from ..jsonio import digest, dumps

log = structlog.get_logger()

HERE = Path(__file__).parent
# What an interpreter may need in order to start at all.
LOADER_VARIABLES = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


def launch(job: str, options: dict[str, object], **streams: Any) -> subprocess.Popen[bytes]:
    """Start `runtime.py` with none of our environment, and out of reach of the terminal's Ctrl-C."""
    paths = [os.path.abspath(path) for path in sys.path if path]
    return subprocess.Popen(
        [sys.executable, "-I", "-S", HERE / "runtime.py", dumps([job, paths, options])],
        env={name: os.environ[name] for name in LOADER_VARIABLES if name in os.environ},
        cwd="/",
        start_new_session=True,
        **streams,
    )


@cache
def build_key() -> str:
    from importlib.metadata import version

    sources = [HERE / "runtime.py", *sorted((HERE / "guest").glob("*.py")), HERE / "guest" / "world.wit"]
    versions = [version(name) for name in ("cloudpickle", "componentize-py", "wasmtime", "tzdata")]
    return digest([path.read_bytes() for path in sources], versions, sys.platform, os.uname().machine)


def check_owner(path: Path) -> None:
    """The build is native code, so whoever can replace it can run anything as us."""
    status = path.stat()
    if status.st_uid not in (0, os.getuid()) or status.st_mode & 0o022:
        raise SandboxError(
            f"{path} can be written by another user, so the sandbox is not loaded from it. "
            "Make it yours alone, or set BRIDGE_CACHE_DIR to a folder that is."
        )


class Build:
    """Finds the built sandbox, or makes it in another process. Any number of threads may wait for it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = False

    def wait(self) -> Path:
        if not hasattr(os, "fork"):
            raise SandboxError("The sandbox needs Linux or macOS. On Windows, run the bridge in WSL.")
        folder = Path(os.environ.get("BRIDGE_SANDBOX_DIR") or cache_dir() / "sandbox")
        target = folder.absolute() / f"{build_key()}.cwasm"
        try:
            with self._lock:
                if not target.exists():
                    target.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
                    target.parent.mkdir(0o700, exist_ok=True)
                    check_owner(target.parent)
                    self._make(target)
            check_owner(target.parent)
            check_owner(target)
        except OSError as error:
            raise SandboxError(
                f"The sandbox cannot be built in {target.parent}: {error.strerror}. "
                "Set BRIDGE_CACHE_DIR to a folder that you can write."
            ) from error
        return target

    def _make(self, target: Path) -> None:
        log.info("building the sandbox, once; this can take a minute", path=str(target))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        last_lines: deque[str] = deque(maxlen=12)
        with launch("build", {"target": str(target)}, **pipes) as process:
            self._process = process
            if self._stopped:
                self.stop()
            for line in process.stdout or ():
                last_lines.append(line.decode(errors="replace").rstrip())
                log.info("building the sandbox", progress=last_lines[-1])
            process.wait()
        if not target.exists():
            raise SandboxError("\n".join([f"The sandbox's build failed in {target.parent}:", *last_lines]))
        log.info("the sandbox is built")

    def stop(self) -> None:
        self._stopped = True
        if self._process and self._process.stdin:
            self._process.stdin.close()
            self._process.wait()


def build() -> Path:
    """Build the sandbox unless it is cached, and return its path. This blocks."""
    return Build().wait()
