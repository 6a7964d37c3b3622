"""Splits and expands a local server's command as a shell would, since people write it as for a shell."""

import os
import re
import shlex
import shutil
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from .models import Server

HOME = re.compile(r"^(?P<flag>--?[\w-]+=)?(?:~|\$HOME)(?=[/\\]|$)")
# Their arguments name files on another machine, or in another home.
REMOTE_SHELLS = ("ssh", "wsl")


def as_typed(server: Server) -> Server:
    """Splits a whole command line that was given as `command`, and expands `~/` and `$HOME/`."""
    if not server.command:
        return server
    program, *args = [*_words(server.command, server.cwd), *server.args]
    if Path(program).stem not in REMOTE_SHELLS:
        # What follows `-c` is a script, which its shell expands.
        args = [
            arg if before == "-c" and " " in arg else _expand(arg) for before, arg in pairwise(["", *args])
        ]
    env = {name: _expand(value) for name, value in server.env.items()}
    typed = {"command": _expand(program), "args": args, "env": env}
    return server.model_copy(
        update={key: value for key, value in typed.items() if value != getattr(server, key)}
    )


def _words(command: str, cwd: Path | None) -> list[str]:
    def is_program(name: str) -> bool:
        return bool(shutil.which(_expand(name))) or os.path.isfile(Path(cwd or "", _expand(name)))

    with suppress(ValueError):
        if " " in command and not is_program(command):
            words = shlex.split(command, posix=os.name == "posix")
            if words and is_program(words[0]):
                return words
    return [command]


def _expand(text: str) -> str:
    return HOME.sub(lambda match: (match["flag"] or "") + os.path.expanduser("~"), text)
