"""Says who shares what a server keeps between calls."""

from ..config.browsers import needs_temporary_profile, owner_file, shared_browser, starts_with_logins
from ..config.isolation import BROWSER
from ..config.models import Server


def describe_sharing(server: Server, state: str) -> tuple[str, str | None]:
    """Who shares this state, and the fix if users share it although the bridge's config does not say so."""
    keeps = f"it seems to keep {state}"
    if server.isolate == "none":
        return f'{keeps}, which all users share (isolate = "none")', None
    own = f"{keeps}, so each {server.isolate or 'user'} gets a session of their own"
    if state != BROWSER:
        return own, None
    accept = 'For one person, set isolate = "none".'
    if server.url:
        detail = f"{own}, but its browser profile and logins may be shared: the remote server decides"
        return detail, f"Start it with --isolated, or let the bridge start it. {accept}"
    if setting := shared_browser(server):
        detail = f"its browser profile and logins are shared by all users, because of {setting}"
        return detail, f"For several users, take that out. {accept}"
    if starts_with_logins(server):
        detail = f"{own}, but the logins in its storage state are shared by all users"
        return detail, f"If they are not for everyone, take --storage-state out. {accept}"
    if server.isolate == "conversation" or not needs_temporary_profile(server):
        return f"{own}, with a temporary profile", None
    return f"{own}, with a temporary profile. Only the owner ({owner_file()}) gets the saved one", None
