"""Tells whether values are small and plain, so that pickling them is quick and changes nothing."""

import collections
import datetime
import decimal
import gc
import sys
import types
from typing import Any

from .channel import channel
from .settings import originals

MOST_BYTES = 65_536
# Pickle recurses, and overflowing the stack ends the process. A cycle exceeds this too.
MOST_DEPTH = 24
# Pickling one of these runs none of a script's code, and the collector can list what it holds.
DATA = {
    *(type(None), bool, int, float, str, bytes, bytearray, list, tuple, dict, set, frozenset, range),
    *(collections.Counter, collections.OrderedDict, collections.defaultdict, collections.deque),
    *(datetime.date, datetime.timedelta, datetime.timezone, decimal.Decimal),
}


def parts(value: Any, namespace: dict[str, Any]) -> list[Any] | None:
    """What is pickled along with a value that is not data. None if that may run a script's code."""
    kind = type(value)
    if id(value) in originals or kind is decimal.Context:
        return []
    if kind is datetime.datetime:
        return [value.tzinfo]
    if kind is not types.FunctionType:
        return None
    if value in channel.tool_names:
        return []
    # Reading annotations would evaluate them.
    if value.__globals__ is not namespace or value.__closure__ or value.__annotate__:
        return None
    attributes = ("__defaults__", "__kwdefaults__", "__annotations__", "__dict__", "__doc__", "__module__")
    return [getattr(value, name) for name in attributes]


def is_plain(values: dict[str, Any], namespace: dict[str, Any]) -> bool:
    level, room = list(values.values()), MOST_BYTES
    for _ in range(MOST_DEPTH):
        data, inner = [], []
        for value in level:
            if type(type(value)) is type and type(value) in DATA:
                data.append(value)
            elif (found := parts(value, namespace)) is None:
                return False
            else:
                inner += found
        if (room := room - sum(map(sys.getsizeof, data))) < 0:
            return False
        if not (level := inner + gc.get_referents(*data)):
            return True
    return False
