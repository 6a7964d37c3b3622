"""Output for people. Text from tools, models and servers stays text: never markup or escape codes."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click
from rich.console import Console
from rich.table import Table

from ...jsonio import dumps

_PIPE_WIDTH = 160


def plain(text: str, keep: str = "") -> str:
    """With each invisible character, but those in `keep`, written as its JSON escape."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else json.dumps(c)[1:-1] for c in text)


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def table(*columns: str, right: tuple[str, ...] = ()) -> Table:
    """A cell that is too long wraps, and is never cut."""
    made = Table(box=None, pad_edge=False, header_style="bold")
    for name in columns:
        made.add_column(name, justify="right" if name in right else "left", overflow="fold")
    return made


def print_json(value: object) -> None:
    """One line, flushed."""
    click.echo(plain(dumps(value).decode()).encode())


def note(message: str) -> None:
    click.secho(plain(message, "\n"), err=True, fg="yellow")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def forget_typing() -> None:
    """Keys that were pressed before a question was shown must not answer it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


@contextmanager
def progress_bar(message: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal. What it yields takes the number of steps done, and the number in all."""
    from rich.progress import Progress

    errors = console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(message)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def working(message: str) -> Iterator[None]:
    """A spinner on a terminal, and nothing elsewhere."""
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.text import Text

    if not sys.stderr.isatty():
        yield
        return
    with Live(Spinner("dots", Text(message)), console=console(stderr=True), transient=True):
        yield
