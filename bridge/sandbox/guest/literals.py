"""`ast.literal_eval` for large texts. Python's own builds a syntax tree of about 100 times their size."""

import ast
import re
from typing import Any

LARGE_CHARS = 100_000
# One item of what `repr` writes: opening brackets, a value, closing brackets and a separator.
ITEM = re.compile(
    r"""\s*([\[({]\s*+(?:[\[({]\s*+)*+)?+
    (?:'([^'\\\n\r]*+)' | (0|-?[1-9][0-9]*+)(?![\w.])
      | (b?'(?:[^'\\]++|\\.)*+' | b?"(?:[^"\\]++|\\.)*+" | [-+\w.]++))?
    \s*+([\])}][\])}\s]*+)?+([,:]|\Z)""",
    re.VERBOSE,
)
FLOAT = re.compile(r"-?[0-9]+\.[0-9]+")
CONSTANTS = {"None": None, "True": True, "False": False}
OPENERS = {"]": "[", ")": "(", "}": "{"}

c_literal_eval = ast.literal_eval


def literal_eval(node_or_string: Any) -> Any:
    if isinstance(node_or_string, str) and len(node_or_string) > LARGE_CHARS:
        try:
            return parse(node_or_string)
        except (ValueError, SyntaxError, LookupError):
            pass  # Python's `literal_eval` handles the rarer forms, and raises the usual errors.
    return c_literal_eval(node_or_string)


def parse(text: str) -> Any:
    """Raises for anything but plain nested containers."""
    # The container being read: its opening bracket, its values, and the separator after each.
    opener, values, separators = "", list[Any](), list[str]()
    outer, position, keys = [], 0, dict[str, str]()
    while item := ITEM.match(text, position):
        opens, plain, whole, other, closes, separator = item.groups()
        for bracket in "".join(opens.split()) if opens else ():
            outer.append((opener, values, separators))
            opener, values, separators = bracket, [], []
        if plain is not None:
            values.append(keys.setdefault(plain, plain) if separator == ":" else plain)
        elif whole:
            values.append(int(whole))
        elif other in CONSTANTS:
            values.append(CONSTANTS[other])
        elif other:
            values.append(float(other) if FLOAT.fullmatch(other) else c_literal_eval(other))
        elif not closes:
            break
        for bracket in "".join(closes.split()) if closes else ():
            value = container(OPENERS[bracket] == opener and opener, values, separators)
            opener, values, separators = outer.pop()
            values.append(value)
        if not separator:
            if outer or separators:
                break
            return values[0]
        separators.append(separator)
        position = item.end()
    raise ValueError


def container(opener: str | bool, values: list[Any], separators: list[str]) -> Any:
    if opener and ":" not in separators and (values or opener != "{"):
        if opener == "(":
            return values[0] if len(values) == 1 and not separators else tuple(values)
        return values if opener == "[" else set(values)
    pairs = len(values) // 2
    if opener != "{" or separators[::2] != [":"] * pairs or ":" in separators[1::2]:
        raise ValueError
    return dict(zip(values[::2], values[1::2], strict=True))


def install() -> None:
    vars(ast)["literal_eval"] = literal_eval
