"""An SDK server that gives and takes binary files."""

import base64
import hashlib
import io

from mcp.server.mcpserver import Image, MCPServer
from mcp_types import BlobResourceContents, EmbeddedResource, ToolAnnotations
from PIL import Image as Pixels

server = MCPServer("pictures", log_level="ERROR")
READS = ToolAnnotations(read_only_hint=True)


@server.tool(annotations=READS)
def screenshot() -> Image:
    Pixels.new("RGB", (40, 30), "teal").save(file := io.BytesIO(), "PNG")
    return Image(data=file.getvalue(), format="png")


@server.tool(annotations=READS, structured_output=False)
def checksum(data: str) -> str:
    return hashlib.sha256(base64.b64decode(data)).hexdigest()


@server.tool(annotations=READS, structured_output=False)
def workbook() -> EmbeddedResource:
    blob = base64.b64encode(bytes(range(256))).decode()
    file = BlobResourceContents(uri="file:///totals.xlsx", mime_type="application/octet-stream", blob=blob)
    return EmbeddedResource(resource=file)


@server.resource("note://days/{day}")
def day(day: str) -> str:
    return f"rain on {day}"


@server.resource("file:///archive/q3.bin", mime_type="application/octet-stream")
def archive() -> bytes:
    return bytes(range(256))


server.run()
