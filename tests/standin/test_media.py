import pytest

from bridge.testing import StandIn
from tests.standin.talk import accepted, agreeable, assistant, refused, request, result, text, tool, user
from tests.support.files import pdf, picture


def image(*size, **options):
    block = picture(*size, **options)
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": block["mimeType"], "data": block["data"]},
    }


def document(pages, **passwords):
    data = pdf(pages, **passwords)["resource"]["blob"]
    return {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}}


def returning(blocks, **fields):
    call = {"type": "tool_use", "id": "toolu_1", "name": "echo", "input": {}}
    return request(
        messages=[user(text()), assistant(call), user(result("toolu_1", blocks) | fields)], tools=[tool()]
    )


@pytest.fixture(scope="module")
def api():
    with StandIn(agreeable) as api:
        yield api


@pytest.mark.parametrize(
    ("cause", "bad", "good"),
    [
        ("allowed size: 8000 pixels", [image(1, 8001)], [image(1, 8000)]),
        ("many-image requests: 2000", [image(2001, 1)] * 21, [image(2001, 1)] * 20),
        ("Too much media", [image(1, 1)] * 101, [image(1, 1)] * 100),
        (
            "does not match",
            [image(1, 1, format="JPEG")],
            [image(1, 1, format="JPEG", media_type="image/jpeg")],
        ),
        ("media_type", [image(1, 1, format="BMP", media_type="image/bmp")], [image(1, 1)]),
        ("100 PDF pages", [document(60), document(41)], [document(60), document(40)]),
        ("password", [document(1, user_password="x")], [document(1)]),
    ],
)
def test_limits_on_images_and_pdfs(api, cause, bad, good):
    assert cause in refused(api, returning(bad))
    accepted(api, returning(good))


def test_an_error_holds_only_text(api):
    assert "must be type `text`" in refused(api, returning([image(1, 1)], is_error=True))
