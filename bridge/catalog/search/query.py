"""Reads a query: its words, without the file names that are only data to a tool."""

import re

import msgspec

from .tokenize import terms

# What tools call the files that need a tool of their own. Any other file is written as text.
FORMATS = {
    "docx": "word document",
    "jpg": "image",
    "pdf": "pdf",
    "png": "image",
    "pptx": "presentation",
    "xlsx": "excel",
}
_EXTENSIONS = "|".join([*FORMATS, "csv", "html", "json", "log", "md", "py", "toml", "txt", "xml", "ya?ml"])
_ROOT = r"(?:~|\.{1,2}|[A-Za-z]:)?[/\\]"
# A path from a root, or a file name with a well-known extension. `example.com` and `owner/repo` are neither.
_PATH = re.compile(
    rf"(?<![\w:/\\<.-])(?:{_ROOT}[\w./\\-]{{0,200}}\w|[\w/-]{{1,200}}\.(?:{_EXTENSIONS})\b)", re.IGNORECASE
)
_EXTENSION = re.compile(r"\w\.([A-Za-z]\w{0,4})$")
_URL = re.compile(r"\bhttps?://")
# The words before a path that make it a file to be written, as in "save the report to".
_WRITES_TO = re.compile(
    r"\b(?:sav|writ|stor|export|creat|generat|mak|put)\w*\b(?:[^.?!\n]|\.(?=\S)){0,200}"
    r"\b(?:to|in|at|as|into|under)\s+(?:the\s+)?(?:file\s+|path\s+)?[`'\"]?$",
    re.IGNORECASE,
)
_WRITES_TO_CHARS = 240


class Query(msgspec.Struct, frozen=True):
    # With each path replaced by its kind: tools speak of files, not of `~/a.txt`.
    text: str
    terms: list[str]
    paths: str = ""
    # A query for the tool that writes the file which the text asks for, if it asks for one.
    output: str = ""
    # The text for the embedding model. Without it, only the terms count.
    english: str = ""


def read_query(text: str) -> Query:
    paths: list[str] = []
    outputs: list[str] = []

    def kind_of(path: re.Match[str]) -> str:
        paths.append(path[0])
        if not (extension := _EXTENSION.search(path[0])):
            return "directory"
        special = FORMATS.get(extension[1].lower())
        if not outputs and _WRITES_TO.search(text, max(path.start() - _WRITES_TO_CHARS, 0), path.start()):
            outputs.append(f"create {special}" if special else "write file")
        return f"{special} file" if special else "file"

    plain = _PATH.sub(kind_of, text)
    plain += " url" if _URL.search(text) else ""
    return Query(plain, terms(plain), " ".join(paths), "".join(outputs))
