"""Operators: the people and programs that may view turns, read metrics or approve calls."""

import os
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import get_args

from ..config.models import Config, Role
from ..config.paths import state_dir
from ..errors import ConfigError
from .identity import same_secret

# The name of whoever holds `operator_token`.
OPERATOR = "operator"


def operator_token(config: Config) -> str:
    """The configured token, or else one that is made once and kept in the state folder."""
    if token := known_operator_token(config):
        return token
    path = operator_token_file()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Linking a finished owner-only file lets processes that start together agree on one token.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(secrets.token_urlsafe(32))
            draft.flush()
            os.link(draft.name, path)
    except OSError as error:
        raise ConfigError(f"cannot write {path} ({error.strerror}); set operator_token") from error
    if token := known_operator_token(config):
        return token
    raise ConfigError(f"{path} is empty or unreadable; delete it, or set operator_token")


def known_operator_token(config: Config) -> str:
    if config.operator_token:
        return config.operator_token.get_secret_value()
    try:
        return operator_token_file().read_text().strip()
    except OSError:
        return ""


def operator_of(config: Config, token: str | None) -> tuple[str, tuple[Role, ...]] | None:
    """The name and the roles of the operator whose token this is."""
    if not token:
        return None
    for name, operator in config.operators.items():
        if same_secret(token, operator.token.get_secret_value()):
            return name, tuple(operator.roles)
    return (OPERATOR, get_args(Role)) if same_secret(token, operator_token(config)) else None


def operator_token_file() -> Path:
    return state_dir() / "operator-token"
