import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from bridge.testing import StandIn, budget_answer, steps
from tests.support.commands import cli
from tests.support.outside import ROOT

UV = [sys.executable, "-m", "uv", "-q"]


def shown_tokens(out):
    assert budget_answer() in out and "await hr__list_employees({})" in out and "stand-in" in out
    counts = (re.search(rf"{label} the bridge +\d+ +\d+ +([\d,]+)", out)[1] for label in ("With", "Without"))
    return [int(count.replace(",", "")) for count in counts]


def test_it_ignores_the_users_settings_and_leaves_nothing(tmp_path):
    config = Path(os.environ["XDG_CONFIG_HOME"], "ptc-bridge", "bridge.toml")
    config.parent.mkdir(parents=True)
    config.write_text("not toml")
    with StandIn(steps()) as elsewhere:
        urls = ("ANTHROPIC_BASE_URL", "BRIDGE_UPSTREAM", "HTTP_PROXY", "OTEL_EXPORTER_OTLP_ENDPOINT")
        env = dict.fromkeys(urls, elsewhere.url) | {"NO_PROXY": "", "no_proxy": ""}
        env |= {"BRIDGE_TOKEN": "x", "BRIDGE_ENGINE": "nonsense", "BRIDGE_STORE": str(tmp_path / "db")}
        done = cli("demo", env=env, cwd=tmp_path)
    bridged, classic = shown_tokens(done.stdout)
    assert 0 < bridged < classic / 3
    assert done.stdout.index("Called `hr__get_expenses` 20 times") < done.stdout.index(budget_answer())
    assert (done.stderr, elsewhere.requests, list(tmp_path.iterdir())) == ("", [], [])
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()


@pytest.mark.parametrize("engine", ["local", "direct"])
def test_other_engines_give_the_same_answer(engine):
    result = json.loads(cli("demo", "--engine", engine, "--json").stdout)
    assert (result["engine"], result["with_bridge"]["answer"]) == (engine, budget_answer())
    saves = result["with_bridge"]["input_tokens"] < result["without_bridge"]["input_tokens"] / 3
    assert saves == bool(result["scripts"]) == (engine == "local")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """What the package is built from, as a repository of its own."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("bridge", "adapters"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy", "--no-gpg-sign"]):
        subprocess.run([*git, *command], check=True)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*UV, "build", "--out-dir", folder, source], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_and_nothing_else(source, wheel):
    tracked = subprocess.check_output(["git", "-C", source, "ls-files", "bridge", "adapters"], text=True)
    expected = {name if name.startswith("bridge/") else f"bridge/{name}" for name in tracked.splitlines()}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_runs_when_installed_outside_the_checkout(tmp_path, source, wheel, way):
    environment = tmp_path / "environment"
    subprocess.run([*UV, "venv", "--python", sys.executable, environment], check=True)
    package = wheel if way == "wheel" else f"git+{source.as_uri()}"
    subprocess.run(
        [*UV, "pip", "install", "-p", environment, "-c", ROOT / "constraints.txt", package], check=True
    )
    (tmp_path / "bridge").mkdir()
    (tmp_path / "bridge" / "__init__.py").write_text("raise SystemExit('the wrong package')")
    bridged, classic = shown_tokens(
        cli("demo", command=[environment / "bin" / "ptc-bridge"], cwd=tmp_path).stdout
    )
    assert bridged < classic
