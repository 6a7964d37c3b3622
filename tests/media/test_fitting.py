import base64
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from bridge.media import fit, images, split_id
from bridge.result import Result
from tests.support.files import image_block, opened, page_numbers, pdf, picture, saved


async def shown(*blocks, at=""):
    return await fit(Result("text", media=blocks), "read_result", split_id(f"id{at}")[1])


async def test_a_file_that_fits_is_left_as_it_is():
    blocks = (picture(2000, 30), pdf(100))
    assert await shown(*blocks) == Result("text", media=blocks)


async def test_a_long_screenshot_is_scaled_and_its_parts_have_every_pixel():
    page = Image.linear_gradient("L").resize((1280, 9000)).convert("RGB")
    block = image_block(saved(page))
    result = await shown(block)
    assert opened(result.media[0]["data"]).size == (284, 2000)
    assert "scaled from 1280 by 9000 to 284 by 2000" in result.note
    first, last = re.findall(r'"(res_.*?)"', result.note)
    assert (split_id(first), split_id(last)[1]) == ((Result("text", media=(block,)).id, (1, 1)), (1, 5))
    parts = [await shown(block, at=f"#1.{part}") for part in range(1, 6)]
    assert b"".join(opened(part.media[0]["data"]).tobytes() for part in parts) == page.tobytes()
    assert "from (0, 7200) to (1280, 9000)" in parts[-1].note


@pytest.mark.parametrize(
    ("format", "label", "expected"),
    [
        ("JPEG", "image/png", "image/jpeg"),
        ("JPEG", "image/jpg", "image/jpeg"),
        ("PNG", "application/octet-stream", "image/png"),
        ("BMP", "image/bmp", "image/png"),
        ("TIFF", "image/tiff", "image/png"),
        ("AVIF", "image/avif", "image/png"),
    ],
)
async def test_an_image_gets_a_type_that_is_true_and_accepted(format, label, expected):
    [block] = (await shown(picture(40, 30, format, label))).media
    image = opened(block["data"])
    assert (block["mimeType"], Image.MIME[image.format], image.size) == (expected, expected, (40, 30))


@pytest.mark.parametrize(
    "spelled",
    [
        lambda data: f"data:image/png;base64,{data}",
        lambda data: base64.encodebytes(base64.b64decode(data)).decode(),
        lambda data: data.rstrip("=").replace("+", "-").replace("/", "_"),
    ],
)
async def test_base64_is_written_as_the_api_wants_it(spelled):
    block = image_block(saved(Image.effect_noise((31, 31), 50)))
    assert (await shown(block | {"data": spelled(block["data"])})).media == (block,)


async def test_a_heavy_image_is_made_lighter():
    noise = Image.frombytes("RGB", (2000, 2000), random.Random(1).randbytes(12_000_000))
    [block] = (await shown(image_block(saved(noise, compress_level=0)))).media
    assert len(block["data"]) <= 5 * 1024 * 1024 and opened(block["data"]).size == (2000, 2000)


async def test_a_scaled_photograph_stays_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    block = image_block(saved(Image.new("RGB", (4000, 100)), "JPEG", exif=exif), "image/jpeg")
    assert opened((await shown(block)).media[0]["data"]).size == (50, 2000)


async def test_a_bomb_is_never_decoded(monkeypatch):
    bomb = image_block(saved(Image.new("1", (9000, 9000))))
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", lambda self: pytest.fail("it was decoded"))
    result = await shown(bomb)
    assert result.media == () and "9000 by 9000 pixels, over the limit" in result.note


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        (image_block(b""), "damaged"),
        (image_block(b"<html>Not found</html>"), "damaged"),
        (image_block(saved(Image.effect_noise((99, 99), 50))[:4000]), "damaged"),
        (image_block(b"%PDF-1.7 and no more", "application/pdf"), "damaged"),
        (pdf(1, user_password="secret"), "needs a password"),
        (pdf(0), "no pages"),
    ],
    ids=["empty", "a web page", "truncated", "broken PDF", "locked", "no pages"],
)
async def test_a_file_that_cannot_be_shown_becomes_a_note_and_the_rest_stays(block, cause):
    result = await shown(block, picture(1, 1))
    assert (result.text, result.media) == ("text", (picture(1, 1),))
    assert result.note.startswith("File 1 (") and cause in result.note


async def test_a_long_pdf_is_read_in_parts():
    book = pdf(130)
    first, last = await shown(book), await shown(book, at="#1.7")
    assert page_numbers(first.media[0]["resource"]["blob"]) == list(range(1, 21))
    assert "pages 1 to 20 of 130" in first.note and '#1.7"' in first.note
    assert page_numbers(last.media[0]["resource"]["blob"]) == list(range(121, 131))


async def test_a_pdf_that_opens_without_a_password_is_sent_unencrypted():
    [block] = (await shown(pdf(3, user_password="", owner_password="owner"))).media
    assert page_numbers(block["resource"]["blob"]) == [1, 2, 3]


async def test_of_many_images_the_later_ones_are_read_by_id():
    blocks = [picture(width, 1) for width in range(1, 121)]
    result = await shown(*blocks)
    assert result.media == tuple(blocks[:20]) and "Files 21 to 120 are not shown" in result.note
    assert (await shown(*blocks, at="#120")).media == (blocks[-1],)


@settings(max_examples=25, deadline=None)
@given(
    st.sampled_from(["1", "L", "LA", "P", "RGB", "RGBA", "CMYK", "I;16", "F"]),
    st.permutations([st.integers(1, 9000), st.integers(1, 40)]).flatmap(lambda sides: st.tuples(*sides)),
    st.none() | st.integers(1, 9),
)
def test_any_image_fits(mode, size, part):
    view = images.view(saved(Image.new(mode, size), "TIFF"), part)
    assert view.media_type == "image/png"
    assert max(opened(base64.b64encode(view.data)).size) <= 2000


async def test_a_long_text_file_is_read_in_parts():
    block = {"type": "resource", "resource": {"uri": "a:b", "text": "a" * 10_000 + "end"}}
    first, last = await shown(block), await shown(block, at="#1.2")
    assert [part.media[0]["resource"]["text"] for part in (first, last)] == ["a" * 10_000, "end"]
    assert "characters 1 to 10,000 of 10,003" in first.note
