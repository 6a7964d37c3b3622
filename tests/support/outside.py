"""Data and programs from outside the project. A test that needs one skips without it."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name}")
    return path


def live_catalogs():
    """The `tools/list` answers of 13 real servers, 266 tools in all."""
    return [json.loads(path.read_bytes()) for path in sorted(shared_data("catalogs-live").glob("*.json"))]


def program(name):
    """A third-party program that `make test` installs."""
    for folder in (
        "node/node_modules/.bin",
        "coders/node_modules/.bin",
        "browsers/node_modules/.bin",
        "servers/bin",
        "agents/bin",
        "linters/bin",
        "deploy/bin",
        "litellm/bin",
    ):
        if (path := ROOT / ".tools" / folder / name).exists():
            return str(path)
    return pytest.skip(f"needs {name}, which `make test` installs")
