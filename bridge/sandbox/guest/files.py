"""The folders `/inputs` and `/outputs`. They are flat, and exist only in the sandbox's memory."""

import builtins
import contextlib
import errno
import hashlib
import io
import os
import posixpath
import stat
import time
from collections.abc import Callable, Iterator
from typing import Any

INPUTS, OUTPUTS = "/inputs", "/outputs"
FOLDERS = ("/", INPUTS, OUTPUTS)
MOST_OUTPUTS = 100
NAME_BYTES = 255
ONLY_FOLDERS = "Files exist only directly in /inputs, which is read-only, and /outputs"


class Files:
    def __init__(self) -> None:
        # By absolute path.
        self.contents: dict[str, bytearray] = {}
        # The inputs that the bridge gives to every new process, and that therefore need no saving.
        self.attached: set[str] = set()
        self.limit = 0
        # A digest of each output as the bridge last got it, and the outputs written to since.
        self.reported: dict[str, bytes] = {}
        self.written: set[str] = set()

    def outputs(self) -> list[bytearray]:
        return [data for path, data in self.contents.items() if path.startswith(OUTPUTS)]

    def create(self, path: str) -> bytearray:
        """The contents of an output, which is made if it is not there."""
        folder, name = posixpath.split(path)
        if folder != OUTPUTS:
            raise OSError(errno.EACCES, ONLY_FOLDERS, path)
        if path not in self.contents:
            if len(name.encode()) > NAME_BYTES or not name.isprintable() or "\\" in name:
                raise OSError(errno.EINVAL, "The name is too long, or has a character that is refused", path)
            if len(self.outputs()) >= MOST_OUTPUTS:
                raise OSError(errno.ENOSPC, f"{OUTPUTS} holds at most {MOST_OUTPUTS} files", path)
        self.written.add(path)
        return self.contents.setdefault(path, bytearray())

    def find(self, path: str) -> bytearray:
        if path not in self.contents:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
        return self.contents[path]

    def check_room(self, more: int) -> None:
        if more > 0 and sum(map(len, self.outputs())) + more > self.limit:
            raise OSError(errno.ENOSPC, f"{OUTPUTS} holds at most {self.limit:,} bytes")

    def write(self, path: str, data: bytes) -> None:
        self.check_room(len(data) - len(self.contents.get(path, b"")))
        self.create(path)[:] = data

    def take_changed(self) -> dict[str, bytearray]:
        """The outputs that differ from what the bridge has, by name."""
        changed = {}
        for path, data in self.contents.items():
            if path in self.written and (digest := hashlib.md5(data).digest()) != self.reported.get(path):
                self.reported[path], changed[posixpath.basename(path)] = digest, data
        self.written.clear()
        return changed


class File(io.RawIOBase):
    """Writes are not buffered, so a file that a script never closes is still whole."""

    def __init__(self, path: str, mode: str) -> None:
        self.name, self.mode, self.position = path, mode, 0
        if "x" in mode and path in files.contents:
            raise FileExistsError(errno.EEXIST, "File exists", path)
        if "r" in mode:
            self.data = files.find(path)
        if self.writable():
            self.data = files.create(path)
        if "w" in mode:
            self.data.clear()
        if "a" in mode:
            self.position = len(self.data)

    def readable(self) -> bool:
        return "r" in self.mode or "+" in self.mode

    def writable(self) -> bool:
        return "r" not in self.mode or "+" in self.mode

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._check(self.readable(), "readable")
        chunk = self.data[self.position : self.position + len(buffer)]
        buffer[: len(chunk)] = chunk
        self.position += len(chunk)
        return len(chunk)

    def write(self, data: Any) -> int:
        self._check(self.writable(), "writable")
        view = memoryview(data)
        start = len(self.data) if "a" in self.mode else self.position
        self._grow(start + view.nbytes)
        self.position = start + view.nbytes
        self.data[start : self.position] = view
        return view.nbytes

    def truncate(self, size: int | None = None) -> int:
        self._check(self.writable(), "writable")
        size = self.position if size is None else size
        self._grow(size)
        del self.data[size:]
        return size

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self.position, len(self.data))[whence]) < 0:
            raise OSError(errno.EINVAL, "Invalid argument")
        self.position = position
        return position

    def _grow(self, size: int) -> None:
        files.written.add(self.name)
        if (more := size - len(self.data)) > 0:
            files.check_room(more)
            self.data += bytes(more)

    def _check(self, is_allowed: bool, ability: str) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file.")
        if not is_allowed:
            raise io.UnsupportedOperation(f"not {ability}")


class Entry:
    """What `os.scandir` yields."""

    def __init__(self, folder: str, name: str) -> None:
        self.name, self.path = name, posixpath.join(folder, name)

    def __fspath__(self) -> str:
        return self.path

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return not self.is_dir()

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return private_path(self.path) in FOLDERS

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path)


class Entries(contextlib.closing[Any]):
    """What `os.scandir` returns: an iterator that is also a context manager."""

    def __iter__(self) -> Iterator[Entry]:
        return self

    def __next__(self) -> Entry:
        return next(self.thing)  # type: ignore[attr-defined,no-any-return]


def private_path(path: object) -> str | None:
    """The absolute form of a path in the two folders, or of the root, which is the working directory."""
    if not (path and isinstance(path, str | bytes | os.PathLike)):
        return None
    whole = posixpath.normpath("/" + os.fsdecode(path).lstrip("/"))
    return whole if whole in FOLDERS or whole.startswith((f"{INPUTS}/", f"{OUTPUTS}/")) else None


def open_file(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    **options: object,
) -> Any:
    if (path := absolute(file)) in FOLDERS:
        raise IsADirectoryError(errno.EISDIR, "Is a directory", path)
    if sum(map(mode.count, "rwax")) != 1 or set(mode) - set("rwaxbt+"):
        raise ValueError(f"invalid mode: {mode!r}")
    raw = File(path, mode)
    binary: Any = raw if raw.writable() else io.BufferedReader(raw)
    if "b" in mode:
        return binary
    text = io.TextIOWrapper(binary, encoding or "utf-8", errors, newline, write_through=True)
    vars(text)["mode"] = mode
    return text


def absolute(path: object) -> str:
    if whole := private_path(path):
        return whole
    raise OSError(errno.EACCES, ONLY_FOLDERS, str(path))


def status(path: object, **options: object) -> os.stat_result:
    path = absolute(path)
    if path in FOLDERS:
        mode, size = stat.S_IFDIR | 0o755, 0
    else:
        mode, size = stat.S_IFREG | 0o644, len(files.find(path))
    now = int(time.time())
    times = {f"st_{kind}time_ns": now * 10**9 for kind in "amc"}
    return os.stat_result((mode, hash(path), 0, 1, 0, 0, size, now, now, now), times)


def list_folder(path: object) -> list[str]:
    if (folder := absolute(path)) not in FOLDERS:
        files.find(folder)
        raise NotADirectoryError(errno.ENOTDIR, "Not a directory", folder)
    paths = FOLDERS[1:] if folder == "/" else files.contents
    return sorted(posixpath.basename(path) for path in paths if path.startswith(folder))


def scan_folder(path: Any) -> Entries:
    return Entries(Entry(os.fsdecode(path), name) for name in list_folder(path))


def make_folder(path: object, mode: int = 0) -> None:
    if (path := absolute(path)) in FOLDERS:
        raise FileExistsError(errno.EEXIST, "File exists", path)
    raise OSError(errno.EACCES, ONLY_FOLDERS, path)


def remove(path: object) -> None:
    files.find(path := absolute(path))
    files.create(path)
    del files.contents[path]


def rename(source: object, target: object) -> None:
    data = files.find(source := absolute(source))
    files.create(source)
    files.create(target := absolute(target))
    del files.contents[source]
    files.contents[target] = data


def keep_attributes(path: object, *values: object, **options: object) -> None:
    """Files here have no permissions or times to change."""
    status(path)


def route(private: Callable[..., Any], other: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, **keywords: Any) -> Any:
        path = args[0] if args else keywords.get("file", keywords.get("path"))
        return (private if private_path(path) else other)(*args, **keywords)

    return function


def install() -> None:
    """Route file operations on the two folders here. Other paths still go to WASI, which has no files."""
    vars(builtins)["open"] = vars(io)["open"] = route(open_file, io.open)
    replacements: dict[str, Callable[..., Any]] = {
        **dict.fromkeys(("stat", "lstat"), status),
        **dict.fromkeys(("remove", "unlink"), remove),
        **dict.fromkeys(("rename", "replace"), rename),
        **dict.fromkeys(("chmod", "utime"), keep_attributes),
        "listdir": list_folder,
        "scandir": scan_folder,
        "mkdir": make_folder,
        "access": lambda path, mode, **options: os.path.exists(path),
    }
    for name, private in replacements.items():
        vars(os)[name] = route(private, vars(os).get(name, private))


files = Files()
