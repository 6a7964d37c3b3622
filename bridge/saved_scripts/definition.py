"""A script's tool definition, read from its `main`. The script is only parsed here, never run."""

import ast
import json
from contextlib import suppress

from ..errors import BridgeError
from ..jsonio import Json

MAX_SOURCE_CHARS = 100_000
_TYPE_PARTS = 30
_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "None": "null"}
_TYPES |= dict.fromkeys(("list", "List", "Sequence"), "array") | dict.fromkeys(
    ("dict", "Dict", "Mapping"), "object"
)


class BadScriptError(BridgeError):
    """The message says what to change."""


def definition(name: str, source: str) -> Json:
    """As an MCP server would list it."""
    if len(source) > MAX_SOURCE_CHARS:
        raise BadScriptError(f"it is over the limit of {MAX_SOURCE_CHARS:,} characters")
    try:
        main = _main(ast.parse(source))
        description, schema = ast.get_docstring(main), _parameters(main.args)
    except SyntaxError as error:
        raise BadScriptError(f"line {error.lineno}: {error.msg}") from None
    except (RecursionError, MemoryError, ValueError):
        raise BadScriptError("it is nested too deeply, or is not text") from None
    if not description:
        raise BadScriptError("`main` needs a docstring, which is the tool's description")
    return {"name": name, "description": description, "inputSchema": schema}


def _main(module: ast.Module) -> ast.AsyncFunctionDef:
    for node in reversed(module.body):
        if isinstance(node, ast.AsyncFunctionDef) and node.name == "main":
            return node
    raise BadScriptError("it needs an `async def main(...)` at its top level")


def _parameters(args: ast.arguments) -> Json:
    if args.posonlyargs or args.vararg or args.kwarg:
        raise BadScriptError(
            "`main` takes its arguments by name, so it cannot have `/`, `*args` or `**kwargs`"
        )
    defaults = [*[None] * (len(args.args) - len(args.defaults)), *args.defaults, *args.kw_defaults]
    properties, required = {}, []
    for arg, default in zip([*args.args, *args.kwonlyargs], defaults, strict=True):
        if arg.annotation is None:
            raise BadScriptError(f"line {arg.lineno}: the argument `{arg.arg}` needs a type")
        if (
            sum(isinstance(node, ast.BinOp | ast.Subscript) for node in ast.walk(arg.annotation))
            > _TYPE_PARTS
        ):
            raise BadScriptError(f"line {arg.lineno}: the type of `{arg.arg}` has over {_TYPE_PARTS} parts")
        properties[arg.arg] = _schema(arg.annotation)
        if default is None:
            required.append(arg.arg)
        else:
            # A default that is computed, or is not JSON, still holds. It is only not shown.
            with suppress(BadScriptError):
                properties[arg.arg]["default"] = _literal(default)
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _schema(node: ast.expr) -> Json:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        return {"anyOf": [_schema(node.left), _schema(node.right)]}
    base, inner = (node.value, node.slice) if isinstance(node, ast.Subscript) else (node, None)
    parts = inner.elts if isinstance(inner, ast.Tuple) else [inner] if inner else []
    match ast.unparse(base).rpartition(".")[2], parts:
        case "Any" | "object", []:
            return {}
        case "Literal", [_, *_]:
            return {"enum": [_literal(part) for part in parts]}
        case "Optional", [part]:
            return {"anyOf": [_schema(part), {"type": "null"}]}
        case "Union", [_, *_]:
            return {"anyOf": [_schema(part) for part in parts]}
        case "Annotated", [part, ast.Constant(value=str(description))]:
            return {**_schema(part), "description": description}
        case name, [] if name in _TYPES:
            return {"type": _TYPES[name]}
        case name, [item] if _TYPES.get(name) == "array":
            return {"type": "array", "items": _schema(item)}
        case name, [_, value] if _TYPES.get(name) == "object":
            return {"type": "object", "additionalProperties": _schema(value)}
    raise BadScriptError(
        f"line {node.lineno}: `{ast.unparse(node)[:80]}` is not a JSON type. "
        "Use str, int, float, bool, list, dict, Literal or None"
    )


def _literal(node: ast.expr) -> object:
    try:
        json.dumps(value := ast.literal_eval(node), allow_nan=False)
    except (ValueError, TypeError):
        raise BadScriptError(f"line {node.lineno}: `{ast.unparse(node)[:80]}` is not a JSON value") from None
    return value
