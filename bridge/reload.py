"""What a running bridge cannot take from a new config."""

from operator import attrgetter

from .config import Config
from .errors import ConfigError

# The upstream's URLs need a restart because a running turn keeps its API key, and would send it to the new
# one.
NEEDS_RESTART = ("host", "port", "store", "upstream.url", "upstream.openai_url")


def check_reload(old: Config, new: Config) -> None:
    if changed := [name for name in NEEDS_RESTART if attrgetter(name)(old) != attrgetter(name)(new)]:
        raise ConfigError(f"{', '.join(changed)} cannot change while the bridge runs; restart to do that")
    if old.agents and not new.agents:
        raise ConfigError("removing every agent would turn authentication off; restart to do that")
    # At start-up a faulty entry fails alone. Here it would take down a server that works.
    for name, reason in new.skipped_servers.items():
        if name in old.servers:
            raise ConfigError(f"the entry of server {name!r} can no longer be used: {reason}")
