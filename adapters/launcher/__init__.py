"""`ptc-bridge run`: starts a proxy, points a command at it, and runs that command."""
