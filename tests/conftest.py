import asyncio
import gc
import logging
import os
import signal
import ssl
import sys
from functools import cache
from types import SimpleNamespace

import pytest
import structlog
import uvicorn.server
from hypothesis import settings

pytest_plugins = ["tests.support.rig"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No test, and nothing that a test starts, may see the machine's credentials or bridge settings.
for name in list(os.environ):
    if (
        name.startswith(("ANTHROPIC_", "BRIDGE_", "CLAUDE_", "CODEX_", "OPENAI_", "OPENCODE_", "OTEL_"))
        and name != "BRIDGE_LIVE_API_KEY"
    ):
        del os.environ[name]
os.environ["BRIDGE_SEMANTIC_MODEL"] = "off"

# Without bytecode files, each of the hundreds of processes that tests start would compile the bridge anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# A script's background job ignores Ctrl-C, and so would the processes to which tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """The libraries and the collected tests stay to the end, so the collector need not walk them again."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def quick_start_and_stop():
    """Most tests start a bridge and a client, so two fixed costs of the libraries add up to minutes.

    uvicorn sleeps for 0.1 s twice as it stops, and each HTTP client loads the trusted certificates.
    """
    hasty = SimpleNamespace(**vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 10)})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(uvicorn.server, "asyncio", hasty)
        if roots := os.environ.get("SSL_CERT_FILE") or ssl.get_default_verify_paths().cafile:
            patch.setenv("SSL_CERT_FILE", roots)
            patch.setattr(ssl, "create_default_context", cache(ssl.create_default_context))
        yield


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    """Keep each test out of the user's own config and state. The cache is shared: it is slow to fill."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(home / "state"))


@pytest.fixture(autouse=True)
def restored_logging():
    """Logging is set up for a whole process, so one test's would otherwise reach the next."""
    handlers, level = logging.root.handlers[:], logging.root.level
    yield
    structlog.reset_defaults()
    logging.captureWarnings(False)
    logging.root.handlers, logging.root.level = handlers, level
