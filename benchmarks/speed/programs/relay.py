"""The floor for a proxy in Python: it parses the request and each event, and changes nothing."""

import sys

from aiohttp import ClientSession, web
from msgspec import json

from .serving import begin, forwarded, serve

PATHS = ("/v1/messages", "/openai/v1/chat/completions", "/openai/v1/responses")
SESSION = web.AppKey("session", ClientSession)


async def session(app):
    async with ClientSession(sys.argv[2]) as app[SESSION]:
        yield


async def messages(request):
    body = json.decode(await request.read())
    sending = request.app[SESSION].post(request.path, data=json.encode(body), headers=forwarded(request))
    async with sending as upstream:
        if not body.get("stream"):
            reply = json.encode(json.decode(await upstream.read()))
            return web.Response(body=reply, status=upstream.status, content_type="application/json")
        response, rest = await begin(request, upstream.status), b""
        async for chunk in upstream.content.iter_any():
            *events, rest = (rest + chunk).split(b"\n\n")
            for event in events:
                if (data := event.partition(b"data: ")[2]) != b"[DONE]":
                    json.decode(data)
            await response.write(chunk)
        return response


if __name__ == "__main__":
    serve([web.post(path, messages) for path in PATHS], session)
