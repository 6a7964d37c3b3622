"""Helpers for walking a JSON Schema that may be malformed."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from ...jsonio import Json

COMBINATORS = ("allOf", "anyOf", "oneOf")


def objects_in(document: object) -> Iterator[Json]:
    """Every object in a JSON document, however deep."""
    stack = [document]
    while stack:
        node = stack.pop()
        if isinstance(node, dict):
            yield node
            stack.extend(node.values())
        elif isinstance(node, list):
            stack.extend(node)


def mapping(node: Json, keyword: str) -> Json:
    """A keyword's value if it is an object, and otherwise an empty one."""
    value = node.get(keyword)
    return value if isinstance(value, dict) else {}


def sequence(node: Json, keyword: str) -> list[Any]:
    value = node.get(keyword)
    return value if isinstance(value, list) else []


def item_schema(node: Json, index: int) -> Any:
    """The schema of a list's item, in any draft's spelling."""
    old_tuple = isinstance(node.get("items"), list)
    leading = sequence(node, "items" if old_tuple else "prefixItems")
    return leading[index] if index < len(leading) else node.get("additionalItems" if old_tuple else "items")


class References:
    """Follows `$ref` inside one document. Nothing is ever fetched."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._named: dict[str, Json] | None = None

    def target(self, node: Json) -> Any:
        """What the node refers to, or None."""
        reference = node.get("$ref") or node.get("$dynamicRef") or node.get("$recursiveRef")
        if not isinstance(reference, str):
            return None
        address, _, fragment = reference.partition("#")
        if fragment and not fragment.startswith("/"):
            return self._by_name(f"#{fragment}")
        found: Any = self._by_name(address) if address else self._root
        for step in unquote(fragment).split("/")[1:]:
            if isinstance(found, list):
                found = {str(index): item for index, item in enumerate(found)}
            found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
        return found

    def applicable(self, *schemas: Any) -> list[Json]:
        """These schemas, and every other that may describe the same value."""
        found: dict[int, Json] = {}
        stack = list(schemas)
        while stack:
            node = stack.pop()
            if isinstance(node, dict) and id(node) not in found:
                found[id(node)] = node
                stack += [self.target(node), node.get("if"), node.get("then"), node.get("else")]
                stack += [branch for keyword in COMBINATORS for branch in sequence(node, keyword)]
                stack += [
                    *mapping(node, "dependentSchemas").values(),
                    *mapping(node, "dependencies").values(),
                ]
        return list(found.values())

    def _by_name(self, name: str) -> Json | None:
        if self._named is None:
            self._named = {
                prefix + node[keyword]: node
                for node in objects_in(self._root)
                for keyword, prefix in (("$id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#"))
                if isinstance(node.get(keyword), str)
            }
        return self._named.get(name)
