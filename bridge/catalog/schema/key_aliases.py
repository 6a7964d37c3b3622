"""Property keys that the API refuses: their aliases, and the way back."""

import re
from collections.abc import Mapping
from typing import Any

from ...jsonio import Json, digest
from .traverse import References, item_schema, mapping, objects_in

VALID_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
# Comparisons are spelled out, or `after>` and `after<` could not be told apart.
SIGNS = {">=": "_gte", "<=": "_lte", "!=": "_ne", ">": "_gt", "<": "_lt"}


def aliases(schema: Json) -> dict[str, str]:
    """A valid key for each invalid one, unlike every other key in the schema."""
    taken = {key for node in objects_in(schema) for key in mapping(node, "properties")}
    renamed = {}
    for key in sorted(key for key in taken if not VALID_KEY.fullmatch(key)):
        spelled = re.sub("|".join(SIGNS), lambda sign: SIGNS[sign[0]], key)
        alias = re.sub(r"[^a-zA-Z0-9_.-]+", "_", spelled).strip("_")
        while alias in taken or not VALID_KEY.fullmatch(alias):
            alias = f"{alias[:55] or 'key'}_{digest(key, alias)[:8]}"
        taken.add(alias)
        renamed[key] = alias
    return renamed


def restore_keys(arguments: Json, schema: Json, renamed: Mapping[str, str]) -> Json:
    """Undo aliases, but only where the schema has that property: free-form data stays as it is."""
    originals = {alias: key for key, alias in renamed.items()}
    references = References(schema)

    def for_key(node: Json, key: str) -> list[Any]:
        if key in mapping(node, "properties"):
            return [node["properties"][key]]
        return [node.get("additionalProperties"), *mapping(node, "patternProperties").values()]

    def restore(value: Any, schemas: list[Any]) -> Any:
        if not isinstance(value, dict | list) or not (nodes := references.applicable(*schemas)):
            return value
        if isinstance(value, list):
            anywhere = [node.get("contains") for node in nodes]
            return [
                restore(item, [*anywhere, *(item_schema(node, index) for node in nodes)])
                for index, item in enumerate(value)
            ]
        restored = {}
        for key, item in value.items():
            original = originals.get(key, key)
            # With both spellings given, neither silently replaces the other.
            if original not in value and any(original in mapping(node, "properties") for node in nodes):
                key = original
            restored[key] = restore(item, [s for node in nodes for s in for_key(node, key)])
        return restored

    result: Json = restore(arguments, [schema])
    return result
