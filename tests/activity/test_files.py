"""Files into a script and out to its caller, and a script's way to resources."""

import io
import json
import re
import shutil
import sys
from base64 import b64decode, b64encode
from hashlib import sha256
from pathlib import Path

import anyio
import httpx2
import openai
import pytest
from mcp.shared.exceptions import MCPError
from PIL import Image

from bridge.gate import operator_token
from bridge.testing import Call, Say
from tests.activity.test_watching import statuses
from tests.support.browser import chromium
from tests.support.commands import cli
from tests.support.mcp_front import http_bridge, http_client
from tests.support.mcp_kitchen import PIXEL
from tests.support.proxy import KEY, code, find, text_of

PICTURES = {
    "p": {"command": sys.executable, "args": [str(Path(__file__).parents[1] / "support/mcp_pictures.py")]}
}
OWN = {"x-api-key": KEY}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}


def document(title, text):
    return {
        "type": "document",
        "title": title,
        "source": {"type": "text", "media_type": "text/plain", "data": text},
    }


def links_in(reply):
    return dict(re.findall(r"File `(.*)` \([\d,]+ bytes\): (\S+) ·⟧", text_of(reply)))


async def get(url, headers=OWN):
    async with httpx2.AsyncClient(trust_env=False) as http:
        return await http.get(url, headers=headers)


def printed(rig):
    return rig.api.contexts[-1].results[-1].text


async def test_attachments_are_named_once_and_read_in_later_turns(rig):
    listing = code(
        "import pathlib\n"
        "print(json.dumps({p.name: p.read_bytes().hex() for p in pathlib.Path('/inputs').iterdir()}))"
    )
    rig.play(Say("Seen."), Say("Seen too."), listing, Say("Done."))
    chat = (await rig.start(engine="local")).chat()
    await chat.say([document("Q3 sälj.csv", "a,b\r\n1,é\r\n"), IMAGE, {"type": "text", "text": "Look"}])
    await chat.say([document("Q3 sälj.csv", "newer"), document("../x", "x"), {"type": "text", "text": "And"}])
    await chat.say("List them")
    expected = {
        "Q3 sälj.csv": "a,b\r\n1,é\r\n".encode(),
        "2.png": b64decode(PIXEL),
        "Q3 sälj-3.csv": b"newer",
        ".._x": b"x",
    }
    assert json.loads(printed(rig)) == {name: data.hex() for name, data in expected.items()}
    assert [rig.context.count(f"/inputs/{name}") for name in expected] == [1] * 4
    assert "/outputs" in rig.api.contexts[-1].tools["run_python"]["description"]
    assert rig.api.cache_breaks == []


@pytest.mark.parametrize("params", [{}, {"metadata": {"user_id": "ann"}}])
async def test_an_output_is_its_callers_alone_on_any_replica_until_it_is_erased(rig, params, tmp_path):
    rig.play(code("open('/outputs/lön 100%?.csv', 'wb').write(bytes(range(256)))"), Say("Done."))
    proxy, replica = await rig.start(engine="local", show="text"), await rig.start(engine="local")
    chat = proxy.chat(**params)
    [(name, url)] = links_in(await chat.say("Go")).items()
    assert name == "lön 100%?.csv" and url in printed(rig)
    assert (await get(url.replace(proxy.url, replica.url))).content == bytes(range(256))
    operator = {"authorization": f"Bearer {operator_token(proxy.bridge.config)}"}
    assert (
        await statuses(url, {"x-api-key": "another"}, OWN | {"x-bridge-user": "eve"}, {}, operator)
        == [404] * 4
    )

    store = ("--store", proxy.bridge.config.store)
    for _ in range(2):
        await anyio.to_thread.run_sync(lambda: cli("files", url, "--to", tmp_path / "saved", *store))
    saved = {path.name: path.read_bytes() for path in (tmp_path / "saved").iterdir()}
    assert saved == dict.fromkeys([name, "lön 100%?-2.csv"], bytes(range(256)))
    await anyio.to_thread.run_sync(
        lambda: cli("erase", "--turn", chat.headers["x-bridge-turn"], "--yes", *store)
    )
    assert (await get(url)).status_code == 404


async def test_each_usual_client_gets_a_file_as_documented_and_a_click_says_how(rig, tmp_path):
    rig.play(code("open('/outputs/a.csv', 'w').write('1,2')"), Say("Done."))
    proxy = await rig.start(
        engine="local", show="text", agents={"app": {"token": KEY}}, upstream={"api_key": "bridge-key-012345"}
    )
    [url] = links_in(await proxy.chat().say("Go")).values()
    assert "ptc-bridge files" in printed(rig)
    clicked = await get(url, {})
    assert clicked.status_code == 401 and "ptc-bridge files LINK" in clicked.text
    assert await proxy.client.get(url, cast_to=bytes) == b"1,2"
    async with openai.AsyncOpenAI(base_url=f"{proxy.url}/openai/v1", api_key=KEY) as client:
        assert await client.get(url, cast_to=bytes) == b"1,2"
    if shutil.which("curl"):
        await anyio.run_process(
            ["curl", "--noproxy", "*", "-fO", "-H", f"x-api-key:{KEY}", url], cwd=tmp_path
        )
        assert (tmp_path / "a.csv").read_text() == "1,2"


async def test_a_tools_image_is_linked_read_by_the_script_and_passed_on(rig):
    script = """
import re
path = re.search(r"/inputs/[\\w.-]+", await p__screenshot({}))[0]
print(await p__checksum({"data": open(path, "rb").read()}))
"""
    proxy = await rig.start(engine="local", show="text", servers=PICTURES)
    rig.play(find("p__screenshot", "p__checksum"), code(script), Say("Done."))
    [url] = links_in(await proxy.chat().say("Go")).values()
    picture = await get(url)
    assert picture.headers["content-type"] == "image/png" and Image.open(
        io.BytesIO(picture.content)
    ).size == (40, 30)
    assert printed(rig).startswith(sha256(picture.content).hexdigest())

    rig.play(find("p__screenshot"), Call("p__screenshot"), Say("Done."))
    [url] = links_in(await proxy.chat().say("Directly")).values()
    assert (await get(url)).content == picture.content


@pytest.mark.parametrize("engine", ["container", "local", "direct"])
async def test_without_activity_the_model_has_the_link_to_a_tools_file(rig, engine):
    proxy = await rig.start(engine=engine, servers=PICTURES)
    for tool, start in (("p__screenshot", b"\x89PNG"), ("p__workbook", bytes(range(256)))):
        rig.play(find(tool), Call(tool) if engine == "direct" else code(f"await {tool}({{}})"), Say("Done."))
        await proxy.chat().say(tool)
        urls = set(re.findall(r"The user can download: (\S+)", rig.api.contexts[-1].text))
        # A local script has /outputs, and the files that it only reads must not use up the turn's limit.
        is_offered = (engine, tool) != ("local", "p__workbook")
        assert [(await get(url)).content.startswith(start) for url in urls] == [True] * is_offered


async def test_the_model_is_told_of_a_file_past_the_limit(rig):
    rig.play(code("for n in 'ab': open(f'/outputs/{n}', 'w').write('x' * 60)"), Say("Done."))
    proxy = await rig.start(engine="local", show="text", limits={"file_bytes": 100})
    assert list(links_in(await proxy.chat().say("Go"))) == ["a"]
    assert "The user did NOT get b: a turn's files may have 100 bytes" in printed(rig)


async def test_a_containers_files_are_copied_within_the_limit(rig):
    rig.play(code("print(1)"), Say("Done."), Say("Again."))
    rig.api.make_files({"/tmp/outputs/chart.png": b"chart", "large.bin": bytes(200)})
    chat = (await rig.start(engine="container", show="text", limits={"file_bytes": 100})).chat()
    reply = await chat.say("Go")
    assert [(name, (await get(url)).content) for name, url in links_in(reply).items()] == [
        ("chart.png", b"chart")
    ]
    assert "was not copied: `it is past limits.file_bytes`" in text_of(reply)
    await chat.say("More")
    assert chat.headers["x-bridge-history"] == "restored" and rig.api.cache_breaks == []


async def test_a_browser_saves_a_file_and_never_runs_it(rig):
    ran = "localStorage.ran = 'yes'"
    page_text, svg = (
        f"<script>{ran}</script>",
        f'<svg xmlns="http://www.w3.org/2000/svg"><script>{ran}</script></svg>',
    )
    files = {"a.html": page_text, "a.png": page_text, "a.svg": svg, "a.xml": svg, "a.js": ran, "a.csv": ran}
    rig.play(
        code(f"for name, text in {files!r}.items(): open(f'/outputs/{{name}}', 'w').write(text)"),
        Say("Done."),
    )
    proxy = await rig.start(engine="local", show="text")
    links = links_in(await proxy.chat().say("Go"))
    assert links.keys() == files.keys()
    embed = """([tag, url]) => new Promise(done => {
        const element = Object.assign(document.createElement(tag), {src: url, onload: done, onerror: done});
        document.body.append(element);
        setTimeout(done, 300);
    })"""
    async with chromium() as browser:
        page = await (await browser.new_context(extra_http_headers=OWN)).new_page()
        await page.goto(f"{proxy.url}/healthz")
        for name, url in links.items():
            async with page.expect_download() as saving:
                await page.evaluate("url => { location.href = url }", url)
            download = await saving.value
            assert (download.suggested_filename, (await download.path()).read_text()) == (name, files[name])
            for tag in ("script", "iframe"):
                await page.evaluate(embed, [tag, url])
        assert await page.evaluate("localStorage.ran") is None
        # The same page does run a file that is served without those headers.
        await page.route("**/plain.js", lambda route: route.fulfill(body=ran, content_type="text/javascript"))
        await page.add_script_tag(url=f"{proxy.url}/plain.js")
        assert await page.evaluate("localStorage.ran") == "yes"


async def test_a_script_lists_and_reads_resources_under_the_rules(rig):
    script = """
listed = json.loads(await list_resources({}))
print([(item["server"], item.get("uri") or item["uriTemplate"]) for item in listed])
print(await read_resource({"server": "p", "uri": "note://days/monday"}))
await read_resource({"server": "p", "uri": "file:///archive/q3.bin"})
import glob
print(open(glob.glob("/inputs/q3-*.bin")[0], "rb").read() == bytes(range(256)))
for arguments in ({"server": "p", "uri": "note://days/secret"}, {"uri": 1}):
    try:
        await read_resource(arguments)
    except ToolError as error:
        print(error)
"""
    rules = [
        {"effect": "deny", "tools": ["p__resources/read"], "args": {"uri": {"const": "note://days/secret"}}}
    ]
    rig.play(code(script), Say("Done."))
    await (await rig.start(engine="local", servers=PICTURES, rules=rules)).chat().say("Go")
    listed, text, is_whole, refused, malformed, *_ = printed(rig).splitlines()
    assert listed == "[('p', 'file:///archive/q3.bin'), ('p', 'note://days/{day}')]"
    assert (text, is_whole) == ("rain on monday", "True")
    assert "Policy refused" in refused and "the strings `server` and `uri`" in malformed


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_mcp_client_gets_outputs_as_resources_that_no_other_can_read(mode):
    agents = {name: {"token": f"{name}-token-0123456789"} for name in "ab"}
    async with (
        http_bridge(servers=PICTURES, agents=agents) as (_, url),
        http_client(url, {"authorization": "Bearer a-token-0123456789"}, mode=mode) as own,
        http_client(url, {"authorization": "Bearer b-token-0123456789"}, mode=mode) as other,
    ):
        script = "await p__screenshot({})\nopen('/outputs/a b.csv', 'w').write('1,2')"
        _, image, link = (await own.call_tool("run_python", {"code": script})).content
        assert (image.type, link.name, link.mime_type, link.size) == ("image", "a b.csv", "text/csv", 3)
        assert (await own.read_resource(link.uri)).contents[0].blob == b64encode(b"1,2").decode()
        with pytest.raises(MCPError, match="You have no such file"):
            await other.read_resource(link.uri)


def test_exec_saves_outputs_or_says_that_it_does_not(tmp_path):
    script = b"open('/outputs/.profile', 'w').write('x')"
    assert "is not kept without --outputs" in cli("exec", "-", input=script).stderr
    cli("exec", "--outputs", tmp_path, "-", input=script)
    assert (tmp_path / "_.profile").read_text() == "x"


async def test_a_saved_script_has_the_same_folders(rig, tmp_path):
    (folder := tmp_path / "scripts").mkdir()
    (folder / "shout.py").write_text(
        "async def main(to: str) -> None:\n"
        '    """Shout the attachment."""\n'
        "    open(f'/outputs/{to}', 'w').write(open('/inputs/a.txt').read().upper())\n"
    )
    rig.play(
        find("scripts__shout"),
        Call("scripts__shout", {"to": "b"}),
        code("await scripts__shout({'to': 'c'})"),
        Say("Done."),
    )
    chat = (await rig.start(engine="local", show="text", scripts=str(folder))).chat()
    links = links_in(await chat.say([document("a.txt", "hello"), {"type": "text", "text": "Go"}]))
    assert {name: (await get(url)).text for name, url in links.items()} == {"b": "HELLO", "c": "HELLO"}
    assert all(url in rig.context for url in links.values())
