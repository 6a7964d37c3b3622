"""What the model reads about a tool: an API definition, or a Python stub."""

import re
from typing import Any

from ..jsonio import Json, dumps
from ..result import BESIDE
from .schema.rewrite import simplify, types_of
from .schema.traverse import mapping, sequence
from .shapes.infer import field_label
from .shorten import tidy
from .tool import Tool

MAX_DESCRIPTION = 8000
MAX_RETURNS = 2000
PYTHON_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "null"}
BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}
# The keywords that `_type` and `_field` spell in their own way. Any other is shown as it is.
SPELLED = {"type", "description", "default", "enum", "const", "anyOf", "oneOf"}
SPELLED |= {"properties", "required", "additionalProperties", "items", "prefixItems"}


def definition(tool: Tool, shape: str | None = None, effect: str = "") -> Json:
    """`effect` says whether it writes or needs approval."""
    parts = (_description(tool), effect, _returns(tool, shape))
    return {"name": tool.name, "description": "\n".join(filter(None, parts)), "input_schema": tool.schema}


def stub(tool: Tool, shape: str | None = None, effect: str = "") -> str:
    schema, description = tool.schema, _description(tool)
    lines = [description]
    if (note := schema.get("description", "")) not in description:
        lines.append(note)
    if fields := _fields(schema, " # {}"):
        lines += ["args:", *(" " + field.replace("\n", "\n  ") for field in fields)]
    lines += [*_constraints(schema), effect, _returns(tool, shape)]
    text = "\n".join(filter(None, lines)).replace('"""', "'''").replace("\0", "")
    opening = 'r"""' if "\\" in text else '"""'
    closing = ' """' if text.endswith(('"', "\\")) else '"""'
    return f"async def {tool.name}(args) -> str:\n {opening}{text}{closing}"


def _description(tool: Tool) -> str:
    return tidy(tool.description or tool.title, MAX_DESCRIPTION)


def _returns(tool: Tool, shape: str | None) -> str:
    if tool.returns:
        return tool.returns if re.match(r"Returns\b", tool.returns) else f"Returns {tool.returns}"
    declared = simplify(tool.output_schema, {}) if tool.output_schema else None
    if declared and (_has_structure(declared) or not shape):
        has_more = f"{BESIDE}: [" in (shape or "").replace("?", "")
        shape = _declared_shape(declared) + f', with the text and files beside it in "{BESIDE}"' * has_more
    return f"Returns {shape}." if shape else ""


def _has_structure(schema: Json) -> bool:
    """Whether an output schema is worth showing. Most only wrap one value that they do not describe."""
    inner = [*mapping(schema, "properties").values(), *sequence(schema, "anyOf"), *sequence(schema, "oneOf")]
    inner += [mapping(schema, key) for key in ("items", "additionalProperties") if mapping(schema, key)]
    if inner:
        return len(mapping(schema, "properties")) > 1 or any(map(_has_structure, inner))
    return bool({"integer", "number", "boolean"} & set(types_of(schema))) or "enum" in schema


def _declared_shape(schema: Json) -> str:
    text = _type(schema, " ({})")
    if len(text) > MAX_RETURNS // 2:
        text = _type(schema, "")
    return "JSON" if text == "any" else f"JSON {tidy(text, MAX_RETURNS)}"


def _literal(value: Any) -> str:
    return dumps(value).decode()


def _fields(schema: Json, comment: str) -> list[str]:
    required = dict.fromkeys(sequence(schema, "required"))
    properties = mapping(schema, "properties")
    properties = properties | {key: {} for key in required if key not in properties}
    fields = [
        f"{field_label(key, key not in required)}: {_field(child, comment)}"
        for key, child in properties.items()
    ]
    if rest := mapping(schema, "additionalProperties"):
        fields.append(f"[key]: {_field(rest, comment)}")
    return fields


def _field(schema: Json, comment: str) -> str:
    """A type, default and description. `comment` is the form of the last, or empty to leave it out."""
    text = _type(schema, comment and " ({})")
    if "default" in schema:
        text += f" = {_literal(schema['default'])}"
    return text + (comment.format(schema["description"]) if "description" in schema else "")


def _type(schema: Json, comment: str) -> str:
    if "const" in schema or "enum" in schema:
        options = [_literal(value) for value in ([schema["const"]] if "const" in schema else schema["enum"])]
    else:
        implied = ["object"] if schema.keys() & {"properties", "required"} else []
        implied += ["array"] if schema.keys() & {"items", "prefixItems"} else []
        options = [_one_type(name, schema, comment) for name in types_of(schema) or implied]
    text = "|".join(options)
    for keyword in ("anyOf", "oneOf"):
        if choice := "|".join(_field(branch, comment) for branch in sequence(schema, keyword)):
            text = choice if text in ("", "dict") else f"{text} & ({choice})"
    constraints = _constraints(schema)
    return (text or "any") + (f"({', '.join(constraints)})" if constraints else "")


def _one_type(name: str, schema: Json, comment: str) -> str:
    if name == "object":
        fields = _fields(schema, comment)
        return f"{{{', '.join(fields)}}}" if fields else "dict"
    if name == "array":
        items = [_field(item, comment) for item in sequence(schema, "prefixItems")]
        if "items" in schema:
            items.append(("..." if items else "") + _field(schema["items"], comment))
        return f"[{', '.join(items)}]" if items else "list"
    return PYTHON_TYPES[name]


def _constraints(schema: Json) -> list[str]:
    found = []
    for keyword, value in schema.items():
        if keyword in BOUNDS:
            found.append(f"{BOUNDS[keyword]}{value}")
        elif keyword == "format":
            found.append(value)
        elif keyword == "pattern":
            found.append(f"/{value}/")
        elif keyword not in SPELLED:
            found.append(keyword if value is True else f"{keyword} {_literal(value)}")
    return found
