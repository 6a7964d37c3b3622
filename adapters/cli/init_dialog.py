"""The questions that `ptc-bridge init` asks, and what it shows."""

import glob
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count as numbers_from
from pathlib import Path

import click
from rich.text import Text

from ...catalog import Tool
from ...commands.catalog_snapshot import take_snapshot
from ...commands.first_config import Found, config_text, find_servers, short_path
from ...config import Config, config_path
from ...config.clients.installed import config_files
from ...config.files import dig, read_if_there
from ...config.globs import selects
from ...config.paths import config_dir
from ...config.problems import SourceLocation
from ...errors import BridgeError, ConfigError
from ...jsonio import Json
from . import common, terminal
from .estimate import estimate
from .terminal import console, count, forget_typing, is_interactive, note, plain, table

_EFFECTS = ("hide", "ask", "allow")
_NAMES_SHOWN = 30


@dataclass(frozen=True)
class Options:
    sources: Sequence[Path]
    servers: Sequence[str]
    allow: Sequence[str]
    ask: Sequence[str]
    start: bool | None
    output: Path | None
    force: bool
    yes: bool


def set_up(options: Options) -> None:
    found = _find(options.sources)
    if not (options.yes or is_interactive()):
        raise click.ClickException("There is no terminal to ask on. Pass --yes, with the flags in --help.")
    path = (options.output or config_dir() / "bridge.toml").expanduser()
    if path.suffix != ".toml":
        raise click.BadParameter("should end in .toml", param_hint="--output")
    if path.exists() and not options.force and (options.yes or not _confirm(f"Replace {short_path(path)}?")):
        raise click.ClickException(f"{path} is left as it is. Pass --force to replace it, or --output.")

    chosen = _choose_servers(found, options)
    may_start = options.start
    if may_start is None and not options.yes:
        may_start = _confirm(
            f"Start {_names(chosen)} now, as shown above, to list the tools? No tool is called."
        )
    rules = {"allow": list(options.allow), "ask": list(options.ask)}
    settings = _earlier_isolation(path, chosen)
    tools = _list_tools(chosen) if may_start else []
    for each in chosen:
        if own := [tool for tool in tools if tool.server == each.name]:
            _choose_tools(own, rules, asks=not options.yes)

    _write(path, config_text(chosen, rules, settings))
    if tools:
        click.echo("What `ptc-bridge estimate` expects:")
        click.get_current_context().invoke(estimate, path=str(path))
    _say_what_is_next(path, has_listed=bool(tools), has_approvals=bool(rules["ask"]))


def _find(sources: Sequence[Path]) -> list[Found]:
    files = dict.fromkeys(sources, "") or config_files()
    found, problems = find_servers(files)
    for problem in problems:
        note(problem)
    if not found:
        read = f" in {', '.join(map(short_path, files))}" if files else ""
        raise click.ClickException(
            f"No MCP server that the bridge can use was found{read}. Name a client's file with --from, "
            "or try `ptc-bridge demo`, which needs none."
        )
    numbered = list(enumerate(found, 1))
    for path, client in files.items():
        if rows := [(number, each) for number, each in numbered if each.path == path]:
            listing = table("", "", "")
            listing.show_header = False
            for number, each in rows:
                twin = next((n for n, other in numbered[: number - 1] if each.repeats(other)), None)
                target = Text.assemble(plain(each.target), (f"  (like {twin})" if twin else "", "yellow"))
                listing.add_row(f"{number:3}", Text(plain(each.name), "bold"), target)
            console().print(Text(plain(f"{client}  {short_path(path)}".strip()), "cyan"), listing, Text())
    return found


def _choose_servers(found: list[Found], options: Options) -> list[Found]:
    for pattern in options.servers:
        if not any(selects([pattern], each.name) for each in found):
            raise click.BadParameter(f"no server above is named {pattern!r}", param_hint="--server")
    wanted = [each for each in found if not options.servers or selects(options.servers, each.name)]
    usual: list[Found] = []
    for each in wanted:
        if not any(each.repeats(other) for other in usual):
            usual.append(each)
    if options.yes or options.servers:
        return usual

    def parse(answer: str) -> list[Found]:
        if answer.strip().lower() == "all":
            return usual
        by_word = {each.name: each for each in reversed(found)} | {
            str(n): each for n, each in enumerate(found, 1)
        }
        words = list(dict.fromkeys(re.findall(r"[^\s,]+", answer)))
        if unknown := next((word for word in words or [answer] if word not in by_word), None):
            raise click.UsageError(f"{unknown!r} is not a number or a name in the list.")
        chosen = [by_word[word] for word in words]
        if len({each.name for each in chosen}) < len(chosen):
            raise click.UsageError("Two of those have the same name. Take one of them.")
        return chosen

    forget_typing()
    answer: list[Found] = click.prompt("Which servers? Numbers or names", default="all", value_proc=parse)
    return answer


def _list_tools(chosen: Sequence[Found]) -> list[Tool]:
    config = Config(servers={each.name: each.server for each in chosen}, store="memory://")
    common.start_logging(config, "error")
    try:
        return list(common.run(lambda: take_snapshot(config, None, terminal)).whole.tools.values())
    except BridgeError as error:
        note(str(error))
        return []


def _choose_tools(tools: Sequence[Tool], rules: dict[str, list[str]], *, asks: bool) -> None:
    """Shows one server's tools, and adds a rule for each that may write and that the user lets in."""
    click.secho(f"\n{plain(tools[0].server)}: {count(len(tools), 'tool')}", bold=True)
    groups: dict[str, list[Tool]] = {}
    for tool in tools:
        effect = next((e for e in ("ask", "allow") if selects(rules[e], tool.full_name, tool.name)), None)
        label = {"ask": "Need approval", "allow": "Allowed", None: "Read-only, so allowed"}[effect]
        groups.setdefault(label if effect or tool.read_only else "May write", []).append(tool)
    for label, group in groups.items():
        more = f" and {len(group) - _NAMES_SHOWN} more" if group[_NAMES_SHOWN:] else ""
        names = plain(", ".join(tool.original_name for tool in group[:_NAMES_SHOWN]))
        hidden = ", so hidden" if label == "May write" and not asks else ""
        console().print(Text.assemble((f"{label}{hidden}: ", "cyan"), names, more))
    if not (asks and (writes := groups.get("May write"))):
        return
    answer = _pick(f"What about the {len(writes)} that may write?", (*_EFFECTS, "choose"))
    for tool in writes:
        summary = plain(tool.description.strip().partition("\n")[0][:100])
        effect = (
            _pick(f"  {plain(tool.original_name)}: {summary}\n ", _EFFECTS) if answer == "choose" else answer
        )
        if effect in rules:
            rules[effect].append(glob.escape(tool.full_name))


def _earlier_isolation(path: Path, chosen: Sequence[Found]) -> dict[str, Json]:
    """The `isolate` of each server in the file that is replaced. Without it, more could share a session."""
    try:
        old, top = read_if_there(path), SourceLocation(str(path))
        found = {each.name: dig(old, top, "servers", each.name, "isolate") for each in chosen}
    except ConfigError as error:
        note(f"No `isolate` is kept from the old file: {error}")
        return {}
    return {
        name: {"isolate": value} for name, value in found.items() if value in ("user", "conversation", "none")
    }


def _pick(question: str, choices: Sequence[str]) -> str:
    forget_typing()
    return str(click.prompt(question, type=click.Choice(choices, case_sensitive=False), default=choices[0]))


def _confirm(question: str) -> bool:
    forget_typing()
    return click.confirm(question)


def _names(chosen: Sequence[Found]) -> str:
    return plain(", ".join(each.name for each in chosen))


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            copies = (path.with_name(f"{path.name}.{number}.bak") for number in numbers_from(1))
            shutil.copy2(path, copy := next(each for each in copies if not os.path.lexists(each)))
            click.echo(f"\nThe old file is now {short_path(copy)}.", nl=False)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise click.ClickException(f"Cannot write {path}: {error.strerror}") from None
    click.secho(f"\nWrote {short_path(path)}.\n", fg="green")


def _say_what_is_next(path: Path, *, has_listed: bool, has_approvals: bool) -> None:
    is_default = config_path() == path.absolute()
    flag = "" if is_default else f" --config {shlex.quote(str(path.absolute()))}"
    steps = {
        f"tools{flag}": "Start the servers, and list what may run",
        f"estimate{flag}": None if has_listed else "See whether the bridge will pay",
        f"run{flag} -- python agent.py": "Run an agent with these tools",
        f"serve{flag}": "Serve them to any client of the Messages API",
        f"mcp{flag}": "The command to give an MCP client as its one server",
        f"approve{flag}": "Answer the calls that wait for you" if has_approvals else None,
    }
    click.echo("\nNext:")
    for command, purpose in steps.items():
        if purpose:
            click.echo(f"  ptc-bridge {command:<24} {click.style(f'# {purpose}', dim=True)}")
