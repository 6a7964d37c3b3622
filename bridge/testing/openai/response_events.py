"""A response, as the events that the real API streams for it."""

from collections.abc import Iterator

from ...jsonio import Json
from ..wire import chunks
from .items import CALL_TEXT, seal, unseal


def events(response: Json) -> Iterator[Json]:
    opening = _unfinished(response)
    yield {"type": "response.created", "response": opening}
    yield {"type": "response.in_progress", "response": opening}
    for index, item in enumerate(response["output"]):
        for name, fields in _item_events(item):
            yield {"type": f"response.{name}", "output_index": index, **fields}
    ended = response | {"output": list(map(_sealed_anew, response["output"]))}
    yield {"type": f"response.{response['status']}", "response": ended}


def failure(response: Json, error: Json) -> list[Json]:
    failed = _unfinished(response) | {"status": "failed", "error": {k: error[k] for k in ("code", "message")}}
    return [{"type": "error", "error": error}, {"type": "response.failed", "response": failed}]


def _unfinished(response: Json) -> Json:
    return response | {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}


def _sealed_anew(item: Json) -> Json:
    if item["type"] != "reasoning":
        return item
    return item | {"encrypted_content": seal(unseal(item["encrypted_content"]))}


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    kind, named = item["type"], {"item_id": item["id"]}
    if kind == "message":
        [part], at = item["content"], named | {"content_index": 0}
        yield "output_item.added", {"item": item | {"status": "in_progress", "content": []}}
        yield "content_part.added", at | {"part": part | {"text": ""}}
        for piece in chunks(part["text"]):
            yield "output_text.delta", at | {"delta": piece, "logprobs": []}
        yield "output_text.done", at | {"text": part["text"], "logprobs": []}
        yield "content_part.done", at | {"part": part}
    elif field := CALL_TEXT.get(kind):
        yield "output_item.added", {"item": item | {"status": "in_progress", field: ""}}
        for piece in chunks(item[field]):
            yield f"{kind}_{field}.delta", named | {"delta": piece}
        yield f"{kind}_{field}.done", named | {field: item[field]}
    else:
        yield "output_item.added", {"item": _sealed_anew(item)}
    yield "output_item.done", {"item": item}
