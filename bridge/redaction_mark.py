"""The text that stands in for a secret, and how to find it in a call's arguments."""

from base64 import b64encode

from .jsonio import dumps

# 24 bytes, so that in base64 it fills whole groups and the text around it still decodes.
REDACTED = "[redacted-by-ptc-bridge]"


def base64_forms(raw: bytes) -> list[str]:
    """Inside longer base64, a value's whole groups of three bytes start at one of three offsets."""
    return [b64encode(raw[i : len(raw) - (len(raw) - i) % 3]).decode() for i in range(3)]


# Without its brackets, which URL encoding and escaping change.
_WORDS = REDACTED.strip("[]").encode()
_FORMS = (_WORDS, _WORDS.upper(), *(form.encode() for form in base64_forms(_WORDS)))


def holds_mark(value: object) -> bool:
    """Whether a JSON value holds the mark: as it is, in capitals, or in base64 that may be wrapped."""
    text = dumps(value).replace(b"\\r", b"").replace(b"\\n", b"")
    return any(form in text for form in _FORMS)
