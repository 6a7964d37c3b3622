"""Connections to MCP servers.

`Servers` holds a `Supervisor` for each server, and one for each end user's session. A supervisor
keeps a `Connection` alive, which speaks through the `stdio` or `http` transport. The `mcp` package
is slow to import, so it is loaded with the first connection.
"""

from .registry import Servers
from .send_state import Elicit, Progress
from .supervisor import ServerStatus

__all__ = ["Elicit", "Progress", "ServerStatus", "Servers"]
