"""The fields that the bridge reads in both formats. All others are the API's to check."""

import msgspec

from ...jsonio import Json


class Function(msgspec.Struct, gc=False):
    name: str = ""
    description: str | None = None
    parameters: Json | None = None
    allowed_callers: list[str] | None = None


class Body(msgspec.Struct, gc=False, kw_only=True):
    instructions: str | None = None
    tool_choice: str | Json | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    user: str | None = None
    safety_identifier: str | None = None
