"""Images and PDFs for tests, as MCP content blocks."""

import base64
from io import BytesIO

from PIL import Image
from pypdf import PdfReader, PdfWriter


def image_block(data, media_type="image/png"):
    return {"type": "image", "mimeType": media_type, "data": base64.b64encode(data).decode()}


def saved(image, format="PNG", **options):
    output = BytesIO()
    image.save(output, format, **options)
    return output.getvalue()


def picture(width, height, format="PNG", media_type="image/png"):
    return image_block(saved(Image.new("RGB", (width, height), "teal"), format), media_type)


def pdf(pages, **passwords):
    """Page N is 100 + N points wide, which tells the pages apart."""
    writer, output = PdfWriter(), BytesIO()
    for number in range(1, pages + 1):
        writer.add_blank_page(100 + number, 100)
    if passwords:
        writer.encrypt(**passwords, algorithm="AES-128")
    writer.write(output)
    blob = base64.b64encode(output.getvalue()).decode()
    return {
        "type": "resource",
        "resource": {"uri": "file:///a.pdf", "mimeType": "application/pdf", "blob": blob},
    }


def opened(encoded):
    return Image.open(BytesIO(base64.b64decode(encoded, validate=True)))


def page_numbers(encoded):
    reader = PdfReader(BytesIO(base64.b64decode(encoded, validate=True)))
    assert not reader.is_encrypted
    return [int(page.mediabox.width) - 100 for page in reader.pages]
