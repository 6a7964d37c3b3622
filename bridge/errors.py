"""Every error that the bridge reports, split by who is at fault."""

from typing import Literal

from .jsonio import Json

# Whose formats a request is in. It decides the upstream, its key and the shape of errors.
Provider = Literal["anthropic", "openai"]

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class BridgeError(Exception):
    """An error whose message is written for the user, and is shown without a traceback."""


class ConfigError(BridgeError):
    """A config file, flag or variable is wrong. The message names the place and the cause."""


class UsageError(BridgeError):
    """A command was given a flag that does not fit the config. It exits with the status 2."""


class CannotRunError(BridgeError):
    """The command under `ptc-bridge run` cannot be started. `status` is the one that a shell would give."""

    def __init__(self, program: str, cause: str | None = None) -> None:
        """Without a cause, the program was not found."""
        super().__init__(f"Cannot run {program}: {cause or 'command not found'}")
        self.status = 126 if cause else 127


class StoreError(BridgeError):
    """The store cannot be reached or read."""


class NoStoreError(StoreError):
    """The store's file is not there, and was not to be made."""


class SandboxError(BridgeError):
    """The sandbox cannot be built or started. A script's own failure is a result, not this."""


class ServerError(BridgeError):
    """An MCP server gave no result."""

    def __init__(self, message: str, *, may_have_run: bool = False) -> None:
        super().__init__(message)
        self.may_have_run = may_have_run


class RequestError(BridgeError):
    """A request is refused. It is answered in its provider's error shape."""

    def __init__(
        self, status: int, message: str, *, code: str | None = None, headers: dict[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.headers = headers or {}
        self.status = status
        self.code = code

    def body(self, provider: Provider = "anthropic") -> Json:
        kind = ERROR_TYPES.get(self.status) or ERROR_TYPES[400 if self.status < 500 else 500]
        error: Json = {"type": kind, "message": str(self)}
        if provider == "openai":
            kind = "server_error" if self.status >= 500 else kind
            return {"error": {**error, "type": kind, "param": None, "code": self.code}}
        if self.code:
            error["details"] = {"error_code": self.code}
        return {"type": "error", "error": error}
