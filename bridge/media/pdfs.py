"""Turns a PDF into one that the API accepts."""

import logging
from io import BytesIO
from math import ceil

from pypdf import PdfReader, PdfWriter

from .view import MAX_PDF_BYTES, Unviewable, View

# The API's limit for a whole request, on models with a window of 200,000 tokens.
MAX_PAGES = 100
# A page takes some thousands of tokens, so a longer document is read in parts that leave room for work.
PART_PAGES = 20

# With no handler, Python prints pypdf's warnings, which quote the file.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def view(data: bytes, part: int | None) -> View:
    """The whole document if the API takes it, else its first part. Or the given part, counted from 1."""
    reader = PdfReader(BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):
        raise Unviewable("it needs a password")
    if not (total := len(reader.pages)):
        raise Unviewable("it has no pages")
    # Pages of scans are heavy, so a part has fewer. They differ in size, so half of the room is spare.
    step = max(1, min(PART_PAGES, total * MAX_PDF_BYTES // (2 * len(data))))
    parts = ceil(total / step)
    if part is None and total <= MAX_PAGES and len(data) <= MAX_PDF_BYTES:
        if not reader.is_encrypted:
            return View("application/pdf", data, parts=parts)
        first, last = 0, total
    else:
        first = (part - 1) * step if part and part <= parts else 0
        last = min(first + step, total)
    writer, output = PdfWriter(), BytesIO()
    for number in range(first, last):
        # A link would pull in the page that it leads to.
        writer.add_page(reader.pages[number], excluded_keys=("/Dest", "/A"))
    writer.write(output)
    change = f"pages {first + 1} to {last} of {total}" if last - first < total else ""
    if output.tell() > MAX_PDF_BYTES:
        raise Unviewable(f"pages {first + 1} to {last} take over {MAX_PDF_BYTES:,} bytes")
    return View("application/pdf", output.getvalue(), change, parts)
