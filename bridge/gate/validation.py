"""Compares arguments with a tool's own schema. A mismatch is only reported: the server decides.

The library checks single values, and we walk the schema ourselves. That way a faulty part of a schema does
not disable the rest, and a recursive `anyOf` does not take the library exponential time and memory.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import jsonschema_rs

from ..caches import forgettable
from ..catalog.schema.rewrite import plain_keywords, types_of
from ..catalog.schema.traverse import References, item_schema, mapping, sequence
from ..jsonio import Json, dumps, loads

MISMATCHES_TOLD = 5
UNDECLARED = "the schema does not declare it"
_MESSAGE_CHARS = 300
_ANNOTATIONS = (
    "default",
    "examples",
    "format",
    "deprecated",
    "readOnly",
    "contentEncoding",
    "contentMediaType",
)
_TYPE_NAMES = {
    str: {"string"},
    int: {"integer", "number"},
    float: {"number"},
    bool: {"boolean"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}
# Linear-time patterns where they do. Lookaround needs backtracking, which is bounded.
_ENGINES = (jsonschema_rs.RegexOptions(), jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000))


class Mismatch(NamedTuple):
    path: tuple[str | int, ...]
    message: str

    def __str__(self) -> str:
        place = ".".join(str(step)[:64] for step in self.path)
        return f"{place}: {self.message}" if place else self.message


class _Rules(NamedTuple):
    """What one node of a schema asks of a value, apart from its contents."""

    types: list[str]
    validator: jsonschema_rs.Validator | None
    required: list[str]
    target: Any


class Schema:
    def __init__(self, root: Json) -> None:
        self._root = root
        self.references = References(root)
        self._rules: dict[int, _Rules] = {}
        self._top = self.references.applicable(root)
        self.names = {key for node in self._top for key in (*mapping(node, "properties"), *_required(node))}

    def declares(self, name: str) -> bool:
        return name in self.names or any(_pattern_schemas(node, name) for node in self._top)

    def mismatches(self, arguments: Json) -> list[Mismatch]:
        """The mismatches, at most `MISMATCHES_TOLD` for each argument."""
        try:
            return list(dict.fromkeys(_Walk(self).visit(self._root, arguments, limit=None)))
        except RecursionError:
            return [Mismatch((), "they are nested too deeply to be compared with it")]

    def rules(self, node: Json) -> _Rules:
        if id(node) not in self._rules:
            properties, target = mapping(node, "properties"), self.references.target(node)
            limits = {key: value for key, value in plain_keywords(node).items() if key not in _ANNOTATIONS}
            # A server fills in a default, even where its schema calls the property required.
            required = [key for key in _required(node) if "default" not in mapping(properties, key)]
            self._rules[id(node)] = _Rules(
                types_of(node), _compile(limits) if limits else None, required, target
            )
        return self._rules[id(node)]


class _Walk:
    """One comparison. It follows a reference at most once for each value."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._followed: dict[tuple[int, int], list[Mismatch]] = {}

    def visit(self, node: Any, value: Any, limit: int | None = MISMATCHES_TOLD) -> list[Mismatch]:
        if not isinstance(node, dict):
            return [Mismatch((), "no value is allowed here")] if node is False else []
        if value is None and (node.get("nullable") is True or node.get("default", ...) is None):
            return []
        rules = self._schema.rules(node)
        if rules.types and not _has_type(value, rules.types):
            return [Mismatch((), f"expected {' or '.join(rules.types)}")]
        found = []
        if rules.validator and not rules.validator.is_valid(value):
            found += [Mismatch((), e.message[:_MESSAGE_CHARS]) for e in rules.validator.iter_errors(value)]
        if type(value) is dict:
            found += [Mismatch((key,), "it is required") for key in rules.required if key not in value]
            found += islice(self._members(node, value), limit)
        elif type(value) is list:
            found += islice(self._items(node, value), limit)
        if rules.target is not None:
            key = (id(rules.target), id(value))
            if key not in self._followed:
                self._followed[key] = []  # A schema may refer to itself for the same value.
                self._followed[key] = self.visit(rules.target, value, limit)
            found += self._followed[key]
        if not _LOGIC.isdisjoint(node):
            found += self._logic(node, value, limit)
        return found[:limit]

    def _members(self, node: Json, value: Json) -> Iterator[Mismatch]:
        properties = mapping(node, "properties")
        for key, item in value.items():
            schemas = [properties[key]] if key in properties else []
            if "patternProperties" in node:
                schemas += _pattern_schemas(node, key)
            if not schemas and node.get("additionalProperties") is False:
                yield Mismatch((key,), UNDECLARED)
                continue
            for schema in schemas or [node.get("additionalProperties")]:
                for path, message in self.visit(schema, item):
                    yield Mismatch((key, *path), message)
            if "propertyNames" in node and self.visit(node["propertyNames"], key):
                yield Mismatch((key,), "the name does not fit `propertyNames`")

    def _items(self, node: Json, value: list[Any]) -> Iterator[Mismatch]:
        for index, item in enumerate(value):
            for path, message in self.visit(item_schema(node, index), item):
                yield Mismatch((index, *path), message)

    def _logic(self, node: Json, value: Any, limit: int | None) -> Iterator[Mismatch]:
        for branch in sequence(node, "allOf"):
            yield from self.visit(branch, value, limit)
        # Real schemas overlap under `oneOf`, so fitting several of its forms is no mismatch.
        for keyword in ("anyOf", "oneOf"):
            tried = []
            for branch in sequence(node, keyword):
                tried.append(self.visit(branch, value, limit))
                if not tried[-1]:
                    break
            else:
                yield from max(tried, key=_closeness, default=[])
        if "if" in node:
            yield from self.visit(node.get("else" if self.visit(node["if"], value) else "then"), value, limit)
        if "not" in node and not self.visit(node["not"], value):
            yield Mismatch((), f"it must not fit {dumps(node['not']).decode()[:_MESSAGE_CHARS]}")
        if type(value) is list and "contains" in node and node.get("minContains") != 0:  # noqa: SIM102
            if all(self.visit(node["contains"], item) for item in value):
                yield Mismatch((), "no item fits `contains`")
        if type(value) is dict:
            yield from self._dependents(node, value, limit)

    def _dependents(self, node: Json, value: Json, limit: int | None) -> Iterator[Mismatch]:
        for keyword in _DEPENDENTS:
            for key, needs in mapping(node, keyword).items():
                if key in value and isinstance(needs, list):
                    missing = [name for name in needs if isinstance(name, str) and name not in value]
                    yield from (Mismatch((name,), f"it is required with {key}") for name in missing)
                elif key in value:
                    yield from self.visit(needs, value, limit)
        if node.get("unevaluatedProperties") is False:
            nodes = self._schema.references.applicable(node)
            for key in value:
                if not any(key in mapping(n, "properties") or _pattern_schemas(n, key) for n in nodes):
                    yield Mismatch((key,), UNDECLARED)


_DEPENDENTS = ("dependencies", "dependentRequired", "dependentSchemas")
_LOGIC = frozenset(
    {"allOf", "anyOf", "oneOf", "if", "not", "contains", "unevaluatedProperties", *_DEPENDENTS}
)


def _closeness(mismatches: list[Mismatch]) -> tuple[int, int]:
    """Ranks the branches of an `anyOf`. The likeliest one fails deepest, and has the fewest mismatches."""
    return min(len(mismatch.path) for mismatch in mismatches), -len(mismatches)


def _has_type(value: Any, types: list[str]) -> bool:
    is_whole = type(value) is float and value.is_integer()
    return not _TYPE_NAMES.get(int if is_whole else type(value), set()).isdisjoint(types)


def _required(node: Json) -> list[str]:
    return [key for key in sequence(node, "required") if isinstance(key, str)]


def _pattern_schemas(node: Json, key: str) -> list[Any]:
    patterns = mapping(node, "patternProperties").items()
    return [schema for pattern, schema in patterns if (test := _pattern(pattern)) and test.is_valid(key)]


@forgettable
@lru_cache(maxsize=1024)
def _pattern(pattern: str) -> jsonschema_rs.Validator | None:
    return _compile({"pattern": pattern})


def _compile(limits: Json) -> jsonschema_rs.Validator | None:
    for engine in _ENGINES:
        with suppress(ValueError):
            return _validator(limits, engine)
    return None


def _validator(schema: Json, engine: Any) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(
        schema, offline=True, validate_formats=False, pattern_options=engine, mask="the value"
    )


def schema_of(input_schema: Json) -> Schema:
    return _schema_of(dumps(input_schema))


@forgettable
@lru_cache(maxsize=4096)
def _schema_of(encoded: bytes) -> Schema:
    return Schema(loads(encoded))


def schema_fault(schema: Json) -> str | None:
    """Why no draft of JSON Schema can read it, if none can. References are never fetched."""
    unlabelled = {key: value for key, value in schema.items() if key != "$schema"}
    # Servers often leave out the draft that they write in, or name the wrong one.
    drafts = [{**unlabelled, "$schema": f"http://json-schema.org/draft-0{n}/schema#"} for n in (7, 4)]
    faults = []
    for reading in (schema, unlabelled, *drafts):
        try:
            _validator(reading, _ENGINES[-1])
            return None
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            place = ".".join(map(str, getattr(error, "instance_path", ())))
            faults.append(f"{place}: {error}" if place else str(error))
    return faults[0].partition("\n")[0][:_MESSAGE_CHARS]
