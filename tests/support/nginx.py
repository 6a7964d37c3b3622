"""A real nginx on loopback."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.commands import eventually


@contextmanager
def running_nginx(folder, site):
    """`site` is the inside of its `http` block. `folder` is made for its files."""
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin") or pytest.skip("needs nginx")
    folder.mkdir()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    top = "daemon off; master_process off; pid pid; events { worker_connections 4096; }"
    (folder / "nginx.conf").write_text(f"{top} http {{ access_log off; {paths} {site} }}")
    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            # It writes this file once it listens.
            eventually(lambda: process.poll() is not None or (folder / "pid").exists())
            assert process.poll() is None
            yield
        finally:
            process.terminate()
