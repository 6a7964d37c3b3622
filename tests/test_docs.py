"""The manual's links lead somewhere, its commands and files exist, and its examples run."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

from bridge.adapters.cli import main
from bridge.testing import BUDGET_TASK, StandIn, TaskModel, budget_answer
from tests.support.commands import COMMAND, served
from tests.support.outside import ROOT
from tests.support.proxy import KEY

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in PAGES[0].read_text()] == []


def test_every_command_in_the_manual_has_the_flags_that_it_is_given():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [
        found[1] for line in lines if (found := re.search(r"(?:^|\| )\s*ptc-bridge (\w[^|>)\\]*)", line))
    ]
    assert len(commands) > 20
    for command in commands:
        name, *arguments = shlex.split(command, comments=True)
        context = click.Context(main.commands[name], **main.commands[name].context_settings)
        main.commands[name].make_parser(context).parse_args(arguments)


def test_the_quick_start_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    looks, serve, client, _, script = blocks(ROOT / "docs" / "quickstart.md", "sh")

    def shell(block, **variables):
        return subprocess.check_output(["sh", "-ec", block], env=os.environ | variables, text=True)

    assert "async def hr__get_expenses" in shell(looks)
    assert "limit_cents" in shell(script)
    with StandIn(TaskModel([BUDGET_TASK])) as api, served(tmp_path, api, *serve.split()[2:]) as bridge:
        printed = shell(client.replace("http://127.0.0.1:8642", bridge.url), ANTHROPIC_API_KEY=KEY)
    assert budget_answer() in printed
    assert f"{api.input_tokens:,}" in printed


def test_the_example_scripts_run_against_the_example_server(tmp_path):
    [script] = blocks(ROOT / "docs" / "sandbox.md", "python")
    [saved] = blocks(ROOT / "docs" / "saved-scripts.md", "python")
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts" / "team.py").write_text(saved)
    config = tmp_path / "bridge.toml"
    config.write_text(
        f'scripts = "scripts"\n[servers.hr]\ncommand = "{sys.executable}"\nargs = ["-m", "bridge.testing.hr"]'
    )
    total, *error, team = subprocess.check_output(
        [*COMMAND, "exec", "--config", config, "--store", "memory://", "-"],
        input=script + 'print(await scripts__team(team="Sales", limit=1))',
        text=True,
    ).splitlines()
    assert int(total) > 0 and "nobody" in "".join(error) and team == '["E02"]'


def test_the_architecture_page_names_files_and_definitions_that_exist():
    text = (ROOT / "docs" / "architecture.md").read_text()

    def source(path):
        return (ROOT / path if (ROOT / path).exists() else ROOT / "bridge" / path).read_text()

    sources = {path: source(path) for path in re.findall(r"`(\w+/[\w/]+\.py)`", text)}
    named = re.findall(r"`(\w+)` in\s+`([\w/]+\.py)`", text)
    assert len(named) > 10
    for name, path in named:
        assert re.search(rf"^(async def |def |class )?{name}\b", sources[path], re.MULTILINE), (name, path)


def test_unreleased_changes_have_a_version_of_their_own():
    """pip skips an upgrade from a git URL if the version is the same, and a cluster keeps its old image."""
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    latest, *earlier = re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert latest in ("Unreleased", version) and version not in earlier
    for path in ("docs/operations.md", "examples/deploy/kubernetes.yaml"):
        assert set(re.findall(r"ptc-bridge:(\d\S*)", (ROOT / path).read_text())) == {version}
