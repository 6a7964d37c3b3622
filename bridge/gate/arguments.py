"""A call's arguments: they must be plain JSON, and the model is told where they break the tool's schema."""

from collections.abc import Collection, Sequence
from math import isfinite
from typing import Any

from ..catalog import Tool
from ..errors import BridgeError
from ..jsonio import Json
from .policy import CompiledRule
from .validation import MISMATCHES_TOLD, UNDECLARED, schema_of

_NAMES_CHARS = 600


class InvalidArguments(BridgeError):
    """The message tells the model what to correct."""


def snapshot(arguments: object, nesting: int) -> Json:
    """A private copy, so that the value which is checked and approved is the one that is sent."""
    if not isinstance(arguments, dict):
        raise InvalidArguments("the arguments must be a JSON object")

    def copy(value: Any, room: int) -> Any:
        kind = type(value)
        if kind is str:
            if not value.isascii():
                value.encode()
        elif kind is float:
            if not isfinite(value):
                raise InvalidArguments("NaN and infinity are not JSON numbers")
        elif isinstance(value, dict | list):
            if not room:
                raise InvalidArguments(f"the arguments are nested more than {nesting} deep")
            if isinstance(value, list):
                return [copy(item, room - 1) for item in value]
            if not all(type(key) is str for key in value):
                raise InvalidArguments("an object's keys must be strings")
            return {copy(key, room): copy(item, room - 1) for key, item in value.items()}
        elif value is not None and kind is not int and kind is not bool:
            raise InvalidArguments(f"a value of type {kind.__name__} is not JSON")
        return value

    try:
        copied: Json = copy(arguments, nesting)
    except UnicodeEncodeError:
        raise InvalidArguments("a string holds a lone surrogate") from None
    return copied


class Review:
    """How a call's arguments compare with its tool's schema."""

    def __init__(self, tool: Tool, arguments: Json) -> None:
        self._tool, self._arguments = tool, arguments
        self._schema = schema_of(tool.input_schema)
        self._mismatches = self._schema.mismatches(arguments)

    @property
    def doubtful(self) -> Collection[str]:
        """The names of the arguments that break the schema. The server may read these in any way."""
        places = {mismatch.path[:1] for mismatch in self._mismatches}
        return [name for name in self._arguments if (name,) in places or () in places]

    @property
    def note(self) -> str:
        if not self._mismatches:
            return ""
        told = "; ".join(map(str, self._mismatches[:MISMATCHES_TOLD]))
        return f"{self._tool.name} got its arguments as written, but they do not fit its schema ({told})."

    def refuse_undeclared(self, rules: Sequence[CompiledRule]) -> None:
        """Raise `InvalidArguments` for an undeclared argument that could do harm.

        `rules` are the tool's rules with `args`, which such an argument could get around. A server could also
        ignore it, and so make a real write when `dry_run` is misspelt.
        """
        forbidden = {m.path for m in self._mismatches if m.message == UNDECLARED}
        # A schema that declares nothing takes any argument.
        is_limited = rules and self._schema.names
        for name in self._arguments if forbidden or is_limited else ():
            if self._schema.declares(name):
                continue
            is_forbidden = (name,) in forbidden
            if is_forbidden and not self._tool.read_only:
                cause = "its schema forbids others"
            elif (is_limited or (rules and is_forbidden)) and not any(name in r.checks for r in rules):
                cause = "a rule limits its arguments, so it can be given no others"
            else:
                continue
            declared = ", ".join(sorted(self._schema.names))[:_NAMES_CHARS] or "none"
            raise InvalidArguments(f"{name[:100]!r} is not among its arguments ({declared}), and {cause}.")
