"""The program that touches wasmtime: it builds the sandbox, or forks a process per session.

It runs by path, in a bare interpreter, and imports nothing of the bridge. Each of its processes holds
one end of a lifeline and exits when the other end closes, so none outlives the bridge.
"""

import contextlib
import functools
import json
import math
import os
import select
import signal
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

if sys.platform != "win32":
    import resource

# Before each frame: its length and a number. To a worker, that is a new command's CPU time in
# milliseconds, and an empty frame asks for a copy of the process. From a worker, it is its growth in KiB.
HEADER = struct.Struct("!II")
# What the bridge sends to have a worker forked.
MEMORY_LIMIT = struct.Struct("!Q")
WATCH_SECONDS = 0.03
REPORTED_GROWTH_KIB = 8192
# A process that computes for longer at once gives way to others from then on.
SHORT_SCRIPT_SECONDS = 0.05
LONG_SCRIPT_NICENESS = 10
WASM_STACK_BYTES = 2 * 1024 * 1024
CPU_LIMIT, IDLE_LIMIT = "cpu", "idle"
# Builds for other versions are deleted at this age.
OLD_BUILD_SECONDS = 30 * 86_400


def new_engine() -> Any:
    import wasmtime

    config = wasmtime.Config()
    config.max_wasm_stack = WASM_STACK_BYTES
    # Mach ports do not survive a fork.
    config.macos_use_mach_ports = False
    # Naming the target turns off this CPU's own features, so that an image runs on any machine.
    machine = os.uname().machine.replace("arm64", "aarch64")
    if sys.platform == "linux" and machine in ("x86_64", "aarch64"):
        config.target = f"{machine}-unknown-linux-gnu"
    return wasmtime.Engine(config)


def build(target: str) -> None:
    import fcntl
    import shutil
    import subprocess
    from pathlib import Path

    import cloudpickle  # type: ignore[import-untyped]
    import tzdata  # type: ignore[import-untyped]
    from wasmtime.component import Component

    def end_with_the_bridge() -> None:
        os.read(0, 1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=end_with_the_bridge, daemon=True).start()
    os.umask(0o077)
    with open(f"{target}.lock", "w") as lock:
        print("waiting for any other build", flush=True)
        fcntl.flock(lock, fcntl.LOCK_EX)
        if os.path.exists(target):
            return
        for old in Path(target).parent.glob("*.cwasm"):
            if time.time() - old.stat().st_mtime > OLD_BUILD_SECONDS:
                old.unlink(missing_ok=True)
        work = Path(f"{target}.work")
        shutil.rmtree(work, ignore_errors=True)  # A killed build leaves it behind.
        try:
            print("step 1 of 2, bundling Python", flush=True)
            libraries = [Path(library.__file__).parent for library in (cloudpickle, tzdata)]
            for package in (Path(__file__).with_name("guest"), *libraries):
                # Only contents are copied: an installed package's folders may be read-only.
                for folder, folders, files in os.walk(package):
                    folders[:] = set(folders) - {"__pycache__"}
                    copy = work / "app" / Path(folder).relative_to(package.parent)
                    copy.mkdir(parents=True)
                    for name in files:
                        shutil.copyfile(Path(folder, name), copy / name)
            (work / "app" / "app.py").write_text("from guest.main import WitWorld\n")
            program = f"import sys; sys.path = {sys.path!r}; import componentize_py as c; c.script()"
            arguments = [
                "-q",
                "-d",
                "app/guest/world.wit",
                "componentize",
                "app",
                "-p",
                "app",
                "-o",
                "app.wasm",
            ]
            # An empty virtual environment keeps it from bundling the user's own packages.
            (work / "venv" / "lib" / "site-packages").mkdir(parents=True)
            environment = {**os.environ, "VIRTUAL_ENV": str(work / "venv"), "TMPDIR": str(work)}
            command = [sys.executable, "-I", "-c", program, *arguments]
            if subprocess.run(command, cwd=work, env=environment, stdin=subprocess.DEVNULL).returncode:
                sys.exit("componentize-py failed")
            print("step 2 of 2, compiling it", flush=True)
            with open(work / "compiled", "wb") as compiled:
                compiled.write(Component.from_file(new_engine(), work / "app.wasm").serialize())
                compiled.flush()
                os.fsync(compiled.fileno())
            os.replace(work / "compiled", target)
        finally:
            shutil.rmtree(work, ignore_errors=True)


class Guest:
    """An instance of the sandbox. It is made once, and each fork runs its own copy."""

    def __init__(self, path: str, memory_bytes: int, idle_seconds: int) -> None:
        import wasmtime
        from wasmtime.component import Component, Linker

        self.idle_seconds = idle_seconds
        self.cpu_started, self.cpu_seconds = 0.0, math.inf
        # The peak memory after the warm-up, and the growth since that the bridge was last told of.
        self.base_kib = self.reported_kib = 0
        self.is_demoted = False
        engine = new_engine()
        linker = Linker(engine)
        linker.add_wasip2()
        with linker.root() as root:
            root.add_func("send", self.send)
            root.add_func("exchange", self.exchange)
        self.store = wasmtime.Store(engine)
        self.store.set_limits(memory_size=memory_bytes)
        instance = linker.instantiate(self.store, Component.deserialize_file(engine, path))
        self.serve: Any = instance.get_func(self.store, "serve")

    def grown_kib(self) -> int:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (1024 if sys.platform == "darwin" else 1)
        self.base_kib = self.base_kib or peak
        return max(peak - self.base_kib, 0)

    def send(self, store: object, frame: str) -> None:
        """An empty frame only reports memory."""
        data = frame.encode()
        with self.sending:
            self.reported_kib = self.grown_kib()
            self.channel.sendall(HEADER.pack(len(data), self.reported_kib) + data)

    def exchange(self, store: object, frame: str) -> str:
        self.is_computing = False
        self.send(store, frame)
        while True:
            # A blocked read would also be woken, for nothing, each time that the bridge takes a frame.
            if not self.readable.poll(self.idle_seconds * 1000):
                self.end(IDLE_LIMIT)
            header, descriptors, _, _ = socket.recv_fds(self.channel, HEADER.size, 2)
            size, cpu_milliseconds = HEADER.unpack(header + self.receive(HEADER.size - len(header)))
            if size:
                break
            self.fork(descriptors, self.attach)
        if cpu_milliseconds:
            self.cpu_started, self.cpu_seconds = time.process_time(), cpu_milliseconds / 1000
        self.is_computing = True
        if not self.woken.is_set():
            self.woken.set()
        return self.receive(size).decode()

    def receive(self, size: int) -> bytes:
        parts = []
        while size:
            parts.append(self.channel.recv(size, socket.MSG_WAITALL) or self.end("the bridge has gone"))
            size -= len(parts[-1])
        return b"".join(parts)

    def end(self, reason: str) -> NoReturn:
        try:
            self.lifeline.send(reason.encode()[-1000:])
        finally:
            os._exit(0)

    def watch(self) -> None:
        """Runs beside the guest, which does not hold the GIL. It sleeps while the guest does."""
        while self.woken.wait():
            is_cut_off = select.select([self.lifeline], [], [], WATCH_SECONDS)[0]
            self.woken.clear()
            # A waiting process ends at its channel's end. Before that there may be a request for a copy.
            if not self.is_computing:
                continue
            if is_cut_off:
                os._exit(0)
            self.woken.set()
            if (used := time.process_time() - self.cpu_started) > self.cpu_seconds:
                self.end(CPU_LIMIT)
            if used > SHORT_SCRIPT_SECONDS and not self.is_demoted:
                self.is_demoted = True
                os.setpriority(os.PRIO_PROCESS, os.getpid(), os.nice(0) + LONG_SCRIPT_NICENESS)
            if self.grown_kib() > self.reported_kib + REPORTED_GROWTH_KIB:
                self.send(None, "")

    def fork(self, descriptors: list[int], in_child: Callable[[int, int], None]) -> None:
        """The descriptors are the child's channel and lifeline. If it cannot start, they just close."""
        with contextlib.suppress(BlockingIOError, MemoryError):
            if len(descriptors) == 2 and os.fork() == 0:
                self.channel.close()
                self.lifeline.close()
                return in_child(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        return None

    def attach(self, channel: int, lifeline: int) -> None:
        self.channel, self.lifeline = socket.socket(fileno=channel), socket.socket(fileno=lifeline)
        self.readable = select.poll()
        self.readable.register(channel, select.POLLIN)
        self.sending, self.woken, self.is_computing = threading.Lock(), threading.Event(), False
        threading.Thread(target=self.watch, daemon=True).start()

    def run(self, memory_bytes: int, channel: int, lifeline: int) -> NoReturn:
        import wasmtime

        try:
            self.attach(channel, lifeline)
            self.store.set_limits(memory_size=memory_bytes)
            # An empty config grants nothing. It seeds the guest's randomness, so it must follow the fork.
            self.store.set_wasi(wasmtime.WasiConfig())
            self.serve(self.store)
        except BaseException as error:
            self.end(str(error).strip().rpartition("\n")[2].strip())
        self.end("the interpreter exited")


def fork_sessions(**settings: Any) -> None:
    import gc

    guest = Guest(**settings)
    guest.channel = guest.lifeline = control = socket.socket(fileno=0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Nobody reads the pipe from here on.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    control.send(b"!")
    while (request := socket.recv_fds(control, MEMORY_LIMIT.size, 2))[0]:
        guest.fork(request[1], functools.partial(guest.run, *MEMORY_LIMIT.unpack(request[0])))
    try:
        os.wait()  # With SIGCHLD ignored, this ends once every session has.
    finally:
        os._exit(0)


if __name__ == "__main__":
    job, sys.path[:], options = json.loads(sys.argv[1])
    if job == "build":
        build(**options)
    else:
        fork_sessions(**options)
