"""One tool, under the name and schema that the model sees."""

from dataclasses import dataclass, field
from functools import cached_property

from ..jsonio import Json, estimate_tokens
from .schema.key_aliases import aliases, restore_keys
from .schema.rewrite import rewrite
from .search.tokenize import terms
from .search.word_lists import CHANGES, VERBS


def server_label(server: str) -> str:
    """A server's name in reports, where "bridge" is for built-in tools and "client" for adopted ones."""
    return f"{server} (server)" if server in ("bridge", "client") else server


@dataclass(frozen=True)
class Tool:
    # What the model calls it.
    name: str
    server: str
    # What its server, or the client, calls it.
    original_name: str
    description: str = field(default="", repr=False)
    input_schema: Json = field(default_factory=dict, repr=False, hash=False)
    output_schema: Json | None = field(default=None, repr=False, hash=False)
    read_only: bool = False
    direct: bool = False
    returns: str | None = None
    # The client sent it and runs it.
    adopted: bool = False
    title: str = field(default="", repr=False)
    # A person must confirm every call, whatever the rules allow.
    always_asks: bool = False
    # A saved script. It can do only what its own calls are allowed to.
    is_script: bool = False
    # Its server does not say whether it writes, so it counts as a write that may only read.
    is_unlabelled: bool = False

    @cached_property
    def full_name(self) -> str:
        """The name that rules match: never cut, never altered."""
        return self.original_name if self.adopted else f"{self.server}__{self.original_name}"

    @property
    def source(self) -> str:
        """Who runs it, as reports say."""
        return self.server if self.adopted else server_label(self.server)

    @cached_property
    def family(self) -> str:
        """Its server. For an adopted tool, the server that its name starts with, if any."""
        return self.name.rpartition("__")[0] if self.adopted else self.server

    @cached_property
    def name_terms(self) -> frozenset[str]:
        return frozenset(terms(self.full_name))

    @cached_property
    def own_terms(self) -> frozenset[str]:
        """The terms of its name, less those of its server's."""
        return self.name_terms.difference(terms(self.family)) or self.name_terms

    @cached_property
    def subject(self) -> frozenset[str]:
        """What it acts on: the terms of its name, less its server and its verb."""
        return self.own_terms - VERBS or self.own_terms

    @cached_property
    def changes(self) -> frozenset[str]:
        """The verbs in its name that alter something."""
        return self.own_terms & CHANGES

    @cached_property
    def schema(self) -> Json:
        """The input schema, compact and in a form that the API accepts."""
        return rewrite(self.input_schema, self._aliases)

    @cached_property
    def classic_tokens(self) -> int:
        """About what the untouched definition costs a loop that sends every tool."""
        plain = {"name": self.full_name, "description": self.description}
        try:
            return estimate_tokens({**plain, "input_schema": self.input_schema})
        except RecursionError:
            return estimate_tokens({**plain, "input_schema": self.schema})

    @cached_property
    def tokens(self) -> int:
        """About what its compact definition costs."""
        return estimate_tokens([self.name, self.description, self.schema])

    def restore(self, arguments: Json) -> Json:
        """Arguments written for `schema`, with the keys that `input_schema` knows."""
        return restore_keys(arguments, self.input_schema, self._aliases) if self._aliases else arguments

    @cached_property
    def _aliases(self) -> dict[str, str]:
        return aliases(self.input_schema)
