"""From YAML to plain data."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from ..errors import ConfigError
from ..jsonio import Json
from .files import MAX_FILE_BYTES, object_from, syntax_error, table
from .problems import SourceLocation

# An alias repeats a whole subtree, so a few lines can stand for more values than any file could hold.
MAX_VALUES = MAX_FILE_BYTES // 64
PREFIX = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """Leaves `1.10`, `0123` and `no` as the text that a server's argument or variable needs."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(PREFIX) in kinds]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        for kinds in [("null", "merge", *(["bool"] if first in ("t", "T", "f", "F") else []))]
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._values = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        before, is_alias = self._values, self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        # An alias inside its own anchor is infinitely recursive, so it counts as the maximum.
        self._values += self._sizes.get(id(node), MAX_VALUES) if is_alias else 1
        if self._values > MAX_VALUES:
            raise yaml.YAMLError(f"it has more than {MAX_VALUES:,} values")
        self._sizes.setdefault(id(node), self._values - before)
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        own = [(key, value) for key, value in node.value if key.tag != f"{PREFIX}merge"]
        merged = super().construct_mapping(node, deep=True)
        pairs = [(str(self.construct_object(key)), self.construct_object(value)) for key, value in own]
        return {str(key): value for key, value in merged.items()} | object_from(pairs)


def parse_yaml(path: Path, text: str) -> Json:
    try:
        return table(yaml.load(text, _Loader), SourceLocation(str(path)))
    except RecursionError:
        raise ConfigError(f"{path}: is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a secret.
        mark = error.problem_mark
        where = f" (at line {mark.line + 1}, column {mark.column + 1})" if mark else ""
        raise syntax_error(path, "YAML", text, f"{str(error.problem).partition(', but')[0]}{where}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise syntax_error(path, "YAML", text, str(error).splitlines()[0]) from None
