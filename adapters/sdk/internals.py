"""The SDK's private names, where it has no public one. A release may drop any of them."""

from operator import attrgetter
from typing import Any

import anthropic

from ...errors import BridgeError


def internal(holder: object, path: str) -> Any:
    """There is no default: going on without one could, for one, put two users in the same scope."""
    try:
        return attrgetter(path)(holder)
    except AttributeError:
        raise BridgeError(
            f"The bridge needs `{path}`, which anthropic {anthropic.__version__} does not have. "
            "Upgrade ptc-bridge, install an earlier anthropic, or use the proxy: ptc-bridge serve."
        ) from None
