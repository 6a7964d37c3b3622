"""The shape of a result: its field names and types, and none of its values.

A shape is plain JSON, with one key for each kind of value seen at that place:

    {"int": {}, "null": {}}            an integer or null
    {"list": SHAPE}                    a list
    {"json": SHAPE}                    text that holds JSON; also "lines", "documents" and "python"
    {"object": {"fields": {KEY: SHAPE}, "optional": [KEY], "rest": SHAPE, "unsure": {TAG: SHAPE}}}

`rest` stands for all the keys that are data. `unsure` has those that will be fields if they come again,
each under a tag that is too short to give the key away.
"""

import ast
import json
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import Any

from pydantic_core import from_json

from ...jsonio import BAD_JSON, Json, digest, dumps, loads
from .field_names import sort_keys

# Past this size only a result's head is read.
WHOLE_CHARS = 1_000_000
HEAD_CHARS = 64_000
LITERAL_CHARS = 4000
MAX_DEPTH = 10
MAX_KEYS = 150
MAX_VALUES = 20_000
MAX_CANDIDATES = 200
SAMPLE = 40
BUDGET = 900
# Marks an object whose end was not read.
CUT = "\0cut"

SCALARS = {str: "str", int: "int", float: "float", bool: "bool", type(None): "null"}
WHOLE_TEXT = {
    "json": "JSON {}",
    "lines": "one JSON value per line, each {}",
    "documents": "several JSON values in a row (not a list), each {}",
    "python": "a Python literal (use ast.literal_eval) {}",
    "str": "plain text",
    "multiline": "lines of plain text",
}
NESTED = {"list": "[{}]", "json": "JSON string of {}"}
NESTED |= {kind: f"string with {WHOLE_TEXT[kind]}" for kind in ("lines", "documents", "python")}


def describe(text: str) -> str:
    """The shape of one result, in a few words."""
    return render(Observer({}).observe(text))


def merge(first: Json, second: Json) -> Json:
    """A shape that covers both."""
    merged = first | second
    for kind in first.keys() & second.keys():
        merged[kind] = (_merge_objects if kind == "object" else merge)(first[kind], second[kind])
    return merged


def _merge_objects(first: Json, second: Json) -> Json:
    (ours, our_unsure), (theirs, their_unsure) = _settle(first, second), _settle(second, first)
    unsure = {
        tag: merge(our_unsure.pop(tag), their_unsure.pop(tag)) for tag in our_unsure.keys() & their_unsure
    }
    return {
        "fields": {key: merge(ours.get(key, {}), theirs.get(key, {})) for key in ours | theirs},
        "optional": sorted({*first["optional"], *second["optional"], *(ours.keys() ^ theirs.keys())}),
        "rest": reduce(merge, [second["rest"], *our_unsure.values(), *their_unsure.values()], first["rest"]),
        "unsure": unsure,
    }


def _settle(record: Json, other: Json) -> tuple[Json, Json]:
    """A record's fields, with the unsure keys that are fields in the other, and the keys that stay unsure."""
    unsure = dict(record.get("unsure", {}))
    settled = {key: unsure.pop(_tag(key)) for key in other["fields"] if unsure and _tag(key) in unsure}
    return record["fields"] | settled, unsure


def _tag(key: str) -> str:
    return digest(key)[:4]


def _sample(items: list[Any]) -> list[Any]:
    """Items from all along a list. A fixed stride could miss every other one."""
    if len(items) <= SAMPLE:
        return items
    half = SAMPLE // 2
    return items[:half] + [items[-1 - (len(items) - half) * i // half] for i in range(half)]


def _strings(value: Any, depth: int) -> Iterable[str]:
    if isinstance(value, str):
        yield value[:100].casefold()
        yield from re.findall(r"[\w-]+", value[:1000].casefold())
    elif depth and isinstance(value, dict | list):
        for item in islice(value.values() if isinstance(value, dict) else value, 200):
            yield from _strings(item, depth - 1)


class Observer:
    """Reads one result."""

    def __init__(self, arguments: Json, earlier: Collection[str] = ()) -> None:
        """`earlier` are the `candidates` of a result that the tool gave for other arguments."""
        # The uncommon keys that may be fields. They may also be data, so they are never stored.
        self.candidates: set[str] = set()
        self._earlier = earlier
        self._asked = {value for value in arguments.values() if isinstance(value, str)}
        self._values = set(islice(_strings(arguments, 4), MAX_VALUES))
        self._left = MAX_VALUES
        self._cut = False

    def observe(self, text: str) -> Json:
        if len(text) > WHOLE_CHARS:
            text, self._cut = text[:HEAD_CHARS], True
        if parsed := self._parse(text):
            return {parsed[0]: self._shape(parsed[1], MAX_DEPTH)}
        if len(text) < 40:
            with suppress(*BAD_JSON):
                return {"json": self._shape([loads(text)], 1)}
        return {"multiline" if "\n" in text.strip() else "str": {}}

    def _parse(self, text: str) -> tuple[str, list[Any]] | None:
        """The notation of a text that holds lists or objects, and those values."""
        if not re.match(r"\s*[\[{]", text):
            return None
        with suppress(*BAD_JSON):
            return "json", [loads(text)]
        # Python's servers write NaN, and a script's `json.loads` reads it.
        with suppress(ValueError, RecursionError):
            return "json", [json.loads(text)]
        documents, one_per_line = self._documents(text)
        if len(documents) > 1:
            return "lines" if one_per_line else "documents", documents
        if self._cut:
            with suppress(ValueError, TypeError):
                if head := from_json(text, allow_partial="trailing-strings"):
                    return "json", [_mark_cut(head)]
        # Python's parser is slow, so it gets only the first rows of a long list.
        if len(text) > LITERAL_CHARS:
            last_row = max(text.rfind(gap, 0, LITERAL_CHARS) for gap in ("}, {", "), ("))
            text = text[: last_row + 1] + "]"
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            # An unknown escape would make the parser warn.
            return "python", [ast.literal_eval(re.sub(r"\\.", "_", text.strip()))]
        return None

    def _documents(self, text: str) -> tuple[list[Any], bool]:
        documents: list[Any] = []
        rest, one_per_line = text[:HEAD_CHARS].strip(), True
        while rest and len(documents) < SAMPLE:
            try:
                document, end = json.JSONDecoder().raw_decode(rest)
            except (ValueError, RecursionError):
                return (documents if len(text) >= HEAD_CHARS else []), one_per_line
            one_per_line &= "\n" not in rest[:end] and rest[end : end + 1] in "\r\n"
            documents.append(document)
            rest = rest[end:].lstrip()
        return documents, one_per_line

    def _shape(self, values: list[Any], depth: int) -> Json:
        """The shape of all the values found at one place."""
        self._left -= len(values)
        shape: Json = {}
        inner: dict[str, list[Any]] = {}
        objects = []
        for value in _sample(values):
            if isinstance(value, dict):
                objects.append(value)
            elif isinstance(value, list | tuple):
                inner.setdefault("list", []).extend(_sample(list(value)))
            elif isinstance(value, str) and (parsed := self._parse(value)):
                inner.setdefault(parsed[0], []).extend(parsed[1])
            else:
                shape[SCALARS.get(type(value), "any")] = {}
        deeper = depth > 0 and self._left > 0
        for kind, items in inner.items():
            shape[kind] = self._shape(items, depth - 1) if deeper else {}
        if objects:
            shape["object"] = self._object(objects if deeper else [], depth - 1)
        return shape

    def _object(self, rows: list[dict[Any, Any]], depth: int) -> Json:
        columns: dict[str, list[Any]] = {}
        rows = [dict(islice(row.items(), MAX_KEYS)) for row in rows]
        for row in rows:
            for key, value in row.items():
                columns.setdefault(str(key), []).append(value)
                if isinstance(value, str) and len(value) < 50:
                    self._values.add(value.casefold())
        was_cut = columns.pop(CUT, None)
        names, unsure = self._sort_keys(rows, columns)
        kept = list(islice((key for key in columns if key in names), MAX_KEYS))
        rest = [value for key in columns if key not in names and key not in unsure for value in columns[key]]
        return {
            "fields": {key: self._shape(columns[key], depth) for key in kept},
            "optional": sorted(key for key in kept if len(columns[key]) < len(rows)),
            "rest": self._shape(rest, depth) or ({"any": {}} if was_cut else {}),
            "unsure": {_tag(key): self._shape(columns[key], depth) for key in columns if key in unsure},
        }

    def _sort_keys(self, rows: list[dict[Any, Any]], columns: Json) -> tuple[set[str], set[str]]:
        """The keys that are fields, and those that are unsure."""
        # As in {"admin": {…}} for the user of that name.
        if len(columns) == 1 and columns.keys() <= self._asked:
            return set(), set()
        common, candidates = sort_keys(rows, columns, self._values)
        if len(self.candidates) < MAX_CANDIDATES:
            self.candidates |= candidates
        # In one object, nothing tells a rare field from a name.
        unsure = candidates.difference(self._earlier) if len(rows) == 1 else set()
        return common | (candidates - unsure), unsure


def _mark_cut(head: Any) -> Any:
    """Drop the item that the cut went through, or else mark the objects that it left open."""
    node = head
    while node and isinstance(node, dict | list):
        if isinstance(node, dict):
            last = next(reversed(node.values()))
            node[CUT] = None
            node = last
        elif len(node) > 1:
            node.pop()
            break
        else:
            node = node[0]
    return head


def field_label(key: str, optional: bool) -> str:
    label = key if re.fullmatch(r"[\w.@$-]+", key) else dumps(key).decode()
    return f"{label}?" if optional else label


def render(shape: Json) -> str:
    kinds = [kind for kind in WHOLE_TEXT if kind in shape and not (kind == "str" and "multiline" in shape)]
    room = BUDGET // max(1, sum(bool(shape[kind]) for kind in kinds))
    return ", or ".join(WHOLE_TEXT[kind].format(_render(shape[kind], room)) for kind in kinds)


def _render(shape: Json, room: int | None) -> str:
    """In about `room` characters, or in full for None."""
    options = []
    if room is not None:
        room //= max(1, sum(map(bool, shape.values())))
    for kind in ("object", *NESTED, *SCALARS.values(), "any"):
        if kind not in shape or (kind == "int" and "float" in shape):
            continue
        if kind == "object":
            options.append(_render_object(shape[kind], room))
        elif kind == "list" and not shape[kind]:
            options.append("list")
        else:
            options.append(NESTED[kind].format(_render(shape[kind], room)) if kind in NESTED else kind)
    return "|".join(options) or "any"


def _render_object(record: Json, room: int | None) -> str:
    fields = {field_label(key, key in record["optional"]): child for key, child in record["fields"].items()}
    if rest := reduce(merge, record.get("unsure", {}).values(), record["rest"]):
        fields["[key]"] = rest
    if not fields:
        return "dict"
    if room is not None and room <= 0:
        return "{…}"
    texts = {label: _render(child, None) for label, child in fields.items()}
    if room is not None and sum(len(label) + len(text) + 4 for label, text in texts.items()) > room:
        texts = _shorten(fields, texts, room)
    entries = [f"{label}: {text}" for label, text in texts.items()]
    return f"{{{', '.join(entries + ['…'] * (len(texts) < len(fields)))}}}"


def _shorten(fields: Json, full: dict[str, str], room: int) -> dict[str, str]:
    """Name as many fields as fit, links and nulls last. Then open the nested ones, lists widest."""
    texts = {label: _render(child, 0) for label, child in fields.items()}
    kept = set()
    for label in sorted(texts, key=lambda label: label.endswith(("_url", "Url")) or texts[label] == "null"):
        if (cost := len(label) + len(texts[label]) + 4) > room:
            break
        room -= cost
        kept.add(label)
    closed = [label for label in texts if label in kept and texts[label] != full[label]]
    weights = {label: 4 if "list" in fields[label] else 1 for label in closed}
    for label in sorted(closed, key=lambda label: len(full[label]) / weights[label]):
        share = room * weights[label] // sum(weights.values())
        del weights[label]
        if share >= min(40, len(full[label])):
            opened = _render(fields[label], share)
            room -= len(opened) - len(texts[label])
            texts[label] = opened
    return {label: text for label, text in texts.items() if label in kept}
