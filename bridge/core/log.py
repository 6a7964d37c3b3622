"""The list of a turn's events, with the state that they add up to."""

from collections.abc import Callable, Iterable

from .apply import apply
from .events import Event
from .state import TurnState

Reader = Callable[[Event], None]


class EventLog:
    def __init__(self, state: TurnState, readers: Iterable[Reader] = ()) -> None:
        self.state = state
        self.events: list[Event] = []
        # Each is told of every new event, once it is applied.
        self.readers = list(readers)

    def add(self, event: Event) -> None:
        self.inherit(event)
        for reader in self.readers:
            reader(event)

    def inherit(self, event: Event) -> None:
        """Apply an event from an earlier attempt without telling the readers, which that attempt has done."""
        apply(self.state, event)
        self.events.append(event)
