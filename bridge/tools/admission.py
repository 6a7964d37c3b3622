"""The limit on turns that run at once, through any front door."""

from ..errors import RequestError
from ..runtime import Bridge


class Admission:
    """Counts one running turn for the length of a `with`. Raises a 529 if the limit is reached."""

    def __init__(self, bridge: Bridge) -> None:
        if bridge.open_turns >= (limit := bridge.config.limits.concurrent_turns):
            raise RequestError(529, f"ptc-bridge is at its limit of {limit} concurrent turns.")
        self._bridge = bridge

    def __enter__(self) -> None:
        self._bridge.open_turns += 1

    def __exit__(self, *_: object) -> None:
        self._bridge.open_turns -= 1
