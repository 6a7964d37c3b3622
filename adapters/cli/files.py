"""`ptc-bridge files`."""

from pathlib import Path
from typing import Any

import click

from .common import config_options, load, run

folder_type = click.Path(file_okay=False, path_type=Path)


@click.command()
@click.argument("turn")
@click.option(
    "--to", "folder", type=folder_type, default=".", help="The folder to save them in. [default: .]"
)
@config_options
def files(turn: str, folder: Path, **flags: Any) -> None:
    """Save the files of a finished turn from the store. It replaces no file.

    TURN is the turn's id, or a link to one of its files. Give the same --config or --store as the bridge.
    """
    config = load(flags, log_level="error")
    from ...commands.stored import files_of_turn

    turn_id = turn.rpartition("/turns/")[2].partition("/")[0]
    for name, data in run(lambda: files_of_turn(config, turn_id)).items():
        click.echo(save(folder, name, data))


def save(folder: Path, name: str, data: bytes) -> Path:
    """Save without replacing a file or making a hidden one, since a script chose the name."""
    from itertools import count

    from ...sandbox import file_name

    first = path = folder / file_name(f"_{name}" if name.startswith(".") else name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        numbers = count(2)
        while path.exists() or path.is_symlink():
            path = first.with_stem(f"{first.stem}-{next(numbers)}")
        with path.open("xb") as file:
            file.write(data)
    except OSError as error:
        raise click.ClickException(f"Cannot write {path}: {error.strerror}") from None
    return path
