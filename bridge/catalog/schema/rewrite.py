"""Rewrites any JSON Schema as a small, finite one that the API accepts.

The rewrite only informs the model. Arguments are compared with the original.
"""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from ...jsonio import Json, canonical, dumps
from ..shorten import tidy
from .key_aliases import VALID_KEY
from .traverse import COMBINATORS, References, mapping, sequence

MAX_BYTES = 48_000
# A schema that is too large is tried again with less depth and shorter descriptions.
ATTEMPTS = ((24, 4000), (8, 2000), (5, 1000), (3, 1000), (2, 400), (1, 400), (1, 40))
MAX_VALUE_BYTES = 8000
# Generators bound every integer by what JavaScript can hold, which says nothing.
SAFE_INTEGER = 2**53 - 1
TYPES = {name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")}
TYPES |= {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
TYPES |= {"list": "array", "dict": "object"}


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < SAFE_INTEGER


# The keywords that are copied, each with the test of a value that is both valid and worth sending.
PLAIN: dict[str, Callable[[Any], bool]] = {
    "const": lambda value: True,
    "default": lambda value: value is not None,
    "multipleOf": lambda value: _is_number(value) and value > 0,
    **dict.fromkeys(("enum", "examples"), lambda value: isinstance(value, list) and bool(value)),
    **dict.fromkeys(
        ("format", "pattern", "contentEncoding", "contentMediaType"),
        lambda value: isinstance(value, str) and bool(value),
    ),
    **dict.fromkeys(
        ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
        lambda value: _is_number(value) and abs(value) != SAFE_INTEGER,
    ),
    **dict.fromkeys(("minLength", "minItems", "minProperties"), lambda value: _is_count(value) and value > 0),
    **dict.fromkeys(("maxLength", "maxItems", "maxProperties", "minContains", "maxContains"), _is_count),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly"), lambda value: value is True),
}
# Keywords that hold one schema. Those of the first kind say nothing when it is empty.
RESTRICTIONS = ("additionalProperties", "unevaluatedProperties", "propertyNames", "then", "else")
CONDITIONS = ("not", "if", "contains")
CONDITIONAL = ("if", "then", "else")
KEYWORDS = {*PLAIN, *RESTRICTIONS, *CONDITIONS, "items", "example"}


class _TooLarge(Exception):
    pass


def rewrite(schema: Json, aliases: Mapping[str, str]) -> Json:
    """An input schema: always an object, with no combinator at its root."""
    if "properties" not in schema and (strays := _stray_properties(schema)):
        schema = {**schema, "properties": strays}
    root = simplify(schema, aliases)
    if root is None:
        keys = [aliases.get(key, key) for key in islice(mapping(schema, "properties"), 200)]
        needed = {aliases.get(key, key) for key in sequence(schema, "required") if isinstance(key, str)}
        root = {
            "properties": {key: {} for key in keys},
            "required": [key for key in keys if key in needed],
            "description": "The schema is too large to show in full.",
        }
    root = _flatten(root)
    for keyword in ("type", "enum", "const", "default"):
        root.pop(keyword, None)
    return {"type": "object", "properties": {}, **root}


def _stray_properties(schema: Json) -> Json:
    """Some servers put their properties where the keywords belong."""
    return {
        key: value
        for key, value in schema.items()
        if key not in KEYWORDS and VALID_KEY.fullmatch(key) and isinstance(value, dict) and types_of(value)
    }


def simplify(schema: Json, aliases: Mapping[str, str]) -> Json | None:
    """The schema in draft 2020-12, without references or boilerplate. None if it cannot be made to fit."""
    references = References(schema)
    for depth, text_limit in ATTEMPTS:
        with suppress(_TooLarge, RecursionError):
            result = _Rewriter(references, aliases, text_limit).visit(schema, "the whole object", depth)
            if len(dumps(result)) <= MAX_BYTES:
                return result
    return None


def types_of(node: Json) -> list[str]:
    declared = sequence(node, "type") or [node.get("type")]
    names = (TYPES.get(name.lower()) for name in declared if isinstance(name, str))
    return list(dict.fromkeys(name for name in names if name))


def plain_keywords(node: Json) -> Json:
    """The valid keywords that hold no schema, in their draft 2020-12 form."""
    kept = {key: value for key, value in node.items() if key in PLAIN and PLAIN[key](value)}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if node.get(exclusive) is True and bound in kept:
            kept[exclusive] = kept.pop(bound)
    return kept


def _set_types(node: Json, types: list[str]) -> None:
    if types:
        node["type"] = types[0] if len(types) == 1 else types


def _note(node: Json, text: str) -> None:
    known = node.get("description", "")
    if text not in known:
        node["description"] = f"{known} {text}".strip()


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower()


class _Rewriter:
    def __init__(self, references: References, aliases: Mapping[str, str], text_limit: int) -> None:
        self._references = references
        self._aliases = aliases
        self._text_limit = text_limit
        # References can multiply a small schema without end, so the work is counted as it is done.
        self._room = 2 * MAX_BYTES
        # The schemas that enclose the current one, with what the model knows each as.
        self._open: dict[int, str] = {}

    def visit(self, node: Any, label: str, depth: int) -> Json:
        self._spend(16)
        if not isinstance(node, dict):
            return {"not": {}} if node is False else {}
        out: Json = {}
        _set_types(out, types_of(node))
        if id(node) in self._open:
            return {**out, "description": f"Nested, in the same form as {self._open[id(node)]}."}
        self._open[id(node)] = label
        self._copy_plain(node, out, label)
        if depth > 0:
            self._copy_object(node, out, label, depth - 1)
            self._copy_array(node, out, f"an item of {label}", depth - 1)
            self._copy_logic(node, out, label, depth)
        if (target := self._references.target(node)) is not None:
            out = _combine(out, self.visit(target, label, depth))
        elif isinstance(node.get("$ref"), str):
            _note(out, f"Follows the schema {node['$ref'][:200]}.")
        if node.get("nullable") is True and "type" in out:
            _set_types(out, list(dict.fromkeys([*types_of(out), "null"])))
        del self._open[id(node)]
        return out

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise _TooLarge

    def _copy_plain(self, node: Json, out: Json, label: str) -> None:
        description, title = node.get("description"), node.get("title")
        if isinstance(description, str) and description.strip():
            text = tidy(description, self._text_limit)
        else:
            # Generators title each object after its class, and each property after its key.
            text = (
                tidy(title, self._text_limit) if isinstance(title, str) and "properties" not in node else ""
            )
        if text and _letters(text) != _letters(label):
            out["description"] = text
        out.update(plain_keywords(node))
        if "example" in node:
            out.setdefault("examples", [node["example"]])
        meanings = sequence(node, "enumDescriptions") or sequence(node, "enumNames")
        if pairs := list(zip(sequence(node, "enum"), meanings, strict=False)):
            _note(out, tidy("; ".join(f"{value}: {text}" for value, text in pairs), self._text_limit))
        for keyword in ("enum", "examples", "default"):
            if len(dumps(out.get(keyword))) > MAX_VALUE_BYTES:
                values = out.pop(keyword)
                if keyword == "enum":
                    _note(
                        out,
                        f"One of {len(values)} fixed values, such as {dumps(values[:10]).decode()[:300]}.",
                    )
                self._spend(MAX_VALUE_BYTES // 8)
        self._spend(len(dumps(out)))

    def _keys(self, keys: list[Any]) -> list[str]:
        self._spend(len(keys))
        return list(dict.fromkeys(self._aliases.get(key, key) for key in keys if isinstance(key, str)))

    def _copy_object(self, node: Json, out: Json, label: str, depth: int) -> None:
        properties = mapping(node, "properties")
        flagged = [k for k, v in properties.items() if isinstance(v, dict) and v.get("required") is True]
        required = self._keys([*sequence(node, "required"), *flagged])
        needed = set(required)
        for key, child in properties.items():
            alias = self._aliases.get(key, key)
            rewritten = self.visit(child, f"`{alias}`", depth)
            if alias not in needed and isinstance(child, dict) and child.get("default", ...) is None:
                _drop_null(rewritten)
            if alias != key:
                _note(rewritten, f"(Sent as {key[:200]})")
            out.setdefault("properties", {})[alias] = rewritten
        if required:
            out["required"] = required
        for pattern, child in mapping(node, "patternProperties").items():
            out.setdefault("patternProperties", {})[pattern] = self.visit(child, f"a value of {label}", depth)
        for keyword in ("dependencies", "dependentRequired", "dependentSchemas"):
            for key, child in mapping(node, keyword).items():
                alias = self._aliases.get(key, key)
                if isinstance(child, list):
                    out.setdefault("dependentRequired", {})[alias] = self._keys(child)
                else:
                    out.setdefault("dependentSchemas", {})[alias] = self.visit(child, label, depth)
        for keyword in RESTRICTIONS:
            if keyword in CONDITIONAL and "if" not in node:
                continue
            if node.get(keyword) is False:
                out[keyword] = False
            elif keyword in node and (child := self.visit(node[keyword], f"a value of {label}", depth)):
                out[keyword] = child
        if out.get("propertyNames") == {"type": "string"}:
            del out["propertyNames"]

    def _copy_array(self, node: Json, out: Json, label: str, depth: int) -> None:
        old_tuple = isinstance(node.get("items"), list)
        if leading := sequence(node, "items" if old_tuple else "prefixItems"):
            out["prefixItems"] = [self.visit(item, label, depth) for item in leading]
        rest = node.get("additionalItems" if old_tuple else "items")
        if rest is False:
            out["maxItems"] = min(len(leading), out.get("maxItems", len(leading)))
        elif rest is not None and (items := self.visit(rest, label, depth)):
            out["items"] = items

    def _copy_logic(self, node: Json, out: Json, label: str, depth: int) -> None:
        for keyword in CONDITIONS:
            if keyword in node:
                out[keyword] = self.visit(node[keyword], label, depth - 1)
        for keyword in COMBINATORS:
            branches = [self.visit(branch, label, depth) for branch in sequence(node, keyword)]
            if keyword != "allOf":
                branches = _alternatives(branches)
                branches = [{keyword: branches}] if len(branches) > 1 else branches
            for branch in branches:
                out.update(_combine(out, branch))


def _drop_null(node: Json) -> None:
    """Remove null from a schema whose default is null, since leaving the argument out means the same."""
    _set_types(node, [name for name in types_of(node) if name != "null"])
    for keyword, null in (("anyOf", {"type": "null"}), ("oneOf", {"type": "null"}), ("enum", None)):
        if kept := [option for option in node.get(keyword, ()) if option != null]:
            node[keyword] = kept
            if keyword != "enum" and len(kept) == 1:
                del node[keyword]
                node.update(_combine(node, kept[0]))


def _alternatives(branches: list[Json]) -> list[Json]:
    """The branches of an `anyOf` or `oneOf`, with duplicates removed and similar ones merged."""
    branches = list({canonical(branch): branch for branch in branches if branch != {"not": {}}}.values())
    if len(branches) < 2:
        return branches
    if all("const" in branch and branch.keys() <= {"const", "type"} for branch in branches):
        return [{"enum": [branch["const"] for branch in branches]}]
    detailed = [branch for branch in branches if branch.keys() != {"type"}]
    types = [name for branch in branches for name in types_of(branch)]
    distinct = len(set(types)) == len(types) and not {"integer", "number"} <= set(types)
    # These apply to values of every type, so they cannot be shared.
    general = {"enum", "const", "not", "if", *COMBINATORS}
    if distinct and len(detailed) < 2 and all("type" in b and not general & b.keys() for b in branches):
        return [{**(detailed[0] if detailed else {}), "type": types}]
    return branches


def _combine(first: Json, second: Json) -> Json:
    """One schema that asks for what both do."""
    out = {**second, **first}
    clashes = {}
    for keyword in [keyword for keyword in second if keyword in first]:
        ours, theirs = first[keyword], second[keyword]
        if keyword == "properties":
            out[keyword] = ours | {key: _combine(ours.get(key, {}), theirs[key]) for key in theirs}
        elif keyword == "required":
            out[keyword] = list(dict.fromkeys(ours + theirs))
        elif keyword == "description":
            _note(out, theirs)
        elif keyword == "items":
            out[keyword] = _combine(ours, theirs)
        elif keyword == "allOf":
            out[keyword] = ours + theirs
        elif keyword != "default" and ours != theirs:
            clashes[keyword] = theirs
    # A condition and its outcomes only make sense together.
    if "if" in first and "if" in second:
        for keyword in CONDITIONAL:
            if keyword in second:
                clashes[keyword] = second[keyword]
                if keyword not in first:
                    del out[keyword]
    if clashes:
        out["allOf"] = [*out.get("allOf", ()), clashes]
    return out


def _flatten(root: Json) -> Json:
    """Replace a root's combinators by the properties of all branches, and describe which go together."""
    root = dict(root)
    choices = [root.pop(keyword) for keyword in ("anyOf", "oneOf") if keyword in root]
    for part in root.pop("allOf", ()):
        root = _combine(root, _flatten(part))
    if leftover := [part for part in root.pop("allOf", ()) if part.keys() != {"type"}]:
        _note(root, f"Must also satisfy {dumps(leftover).decode()}.")
    for choice in choices:
        branches = [_flatten(branch) for branch in choice if "object" in (types_of(branch) or ["object"])]
        forms: dict[str, list[Json]] = {}
        for branch in branches:
            for key, form in mapping(branch, "properties").items():
                forms.setdefault(key, []).append(form)
        properties = dict(mapping(root, "properties"))
        for key, options in forms.items():
            options = _alternatives(options)
            properties.setdefault(key, {"anyOf": options} if len(options) > 1 else next(iter(options), {}))
        root["properties"] = properties
        needs = [set(sequence(branch, "required")) for branch in branches]
        if needs and (always := set.intersection(*needs)):
            root["required"] = list(dict.fromkeys([*sequence(root, "required"), *sorted(always)]))
        if len(branches) > 1:
            _note(root, f"Give one of these sets (? is optional): {' or '.join(map(_summary, branches))}.")
    return root


def _summary(branch: Json) -> str:
    required, properties = dict.fromkeys(sequence(branch, "required")), mapping(branch, "properties")
    parts = []
    for key in required | properties:
        form = properties.get(key, {})
        values = [form["const"]] if "const" in form else sequence(form, "enum")
        fixed = "=" + "|".join(dumps(value).decode() for value in values) if values else ""
        parts.append(f"{key}{'' if key in required else '?'}{fixed}")
    meaning = f" ({branch['description']})" if "description" in branch else ""
    return f"{{{', '.join(parts)}}}{meaning}"
