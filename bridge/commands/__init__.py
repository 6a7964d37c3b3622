"""The work behind the commands. Their flags and their printing are in `adapters/cli/`."""

from contextlib import AbstractContextManager
from typing import Protocol


class Reporter(Protocol):
    """How a command tells its user what is going on while it works."""

    def note(self, message: str) -> None:
        """Say something that is not part of the command's result."""

    def working(self, message: str) -> AbstractContextManager[None]:
        """Show that a slow step is under way."""
