"""Turns any image into one that the API accepts."""

from io import BytesIO
from math import ceil

from PIL import Image, ImageOps

from .view import MAX_IMAGE_BYTES, Unviewable, View

# The API's limit once a request has over 20 images. An image that is in the history cannot shrink later.
MAX_SIDE = 2000
# A larger image is never decoded, as a small file can unpack to gigabytes.
MAX_PIXELS = 64_000_000
_API_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
# Pillow knows many more, and reads some by running another program.
_READ_FORMATS = (*_API_FORMATS, "BMP", "TIFF", "AVIF", "ICO")
# A lossless copy that is larger than this is a photograph, which JPEG suits better.
_MAX_PNG_BYTES = 1_000_000


def view(data: bytes, part: int | None) -> View:
    """The whole image, scaled down if it must be. Or one tile at full size, counted in rows from 1."""
    with Image.open(BytesIO(data), formats=_READ_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Unviewable(
                f"it has {image.width} by {image.height} pixels, over the limit of {MAX_PIXELS:,}"
            )
        image.load()  # The API refuses a truncated file too.
        if image.format in _API_FORMATS and max(image.size) <= MAX_SIDE and len(data) <= MAX_IMAGE_BYTES:
            return View(Image.MIME[str(image.format)], data)
        ImageOps.exif_transpose(image, in_place=True)
        width, height = image.size
        columns, rows = ceil(width / MAX_SIDE), ceil(height / MAX_SIDE)
        if part is not None and 1 <= part <= columns * rows:
            row, column = divmod(part - 1, columns)
            left, top = column * width // columns, row * height // rows
            right, bottom = (column + 1) * width // columns, (row + 1) * height // rows
            shown = _plain(image.crop((left, top, right, bottom)))
            change = f"the pixels from ({left}, {top}) to ({right}, {bottom}) of {width} by {height}"
        else:
            shown = _plain(image)
            shown.thumbnail((MAX_SIDE, MAX_SIDE), Image.Resampling.LANCZOS)
            is_scaled = shown.size != (width, height)
            change = f"scaled from {width} by {height} to {shown.width} by {shown.height} pixels" * is_scaled
        return View(*_encode(shown), change, columns * rows)


def _plain(image: Image.Image) -> Image.Image:
    """The image in 8-bit colour, which resamples well."""
    if image.mode.startswith("I;16"):  # `convert` would clip it to white.
        image = image.convert("I").point(lambda level: level / 256)
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _encode(image: Image.Image) -> tuple[str, bytes]:
    if len(lossless := _saved(image, "PNG", compress_level=3)) <= _MAX_PNG_BYTES:
        return "image/png", lossless
    opaque = Image.new("RGB", image.size, "white")
    opaque.paste(image, mask=image if image.mode == "RGBA" else None)
    # At this quality even pure noise of the largest size is within the limit.
    return "image/jpeg", _saved(opaque, "JPEG", quality=85)


def _saved(image: Image.Image, format: str, **options: int) -> bytes:
    output = BytesIO()
    image.save(output, format, **options)
    return output.getvalue()
