"""Starts real servers on loopback, and waits for what they should come to say."""

import contextlib
import socket
import subprocess
import time


def free_ports(count):
    with contextlib.ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def running(command, folder, **options):
    with (folder / "servers.out").open("a") as out:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=out, stderr=out, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def eventually(what, check, folder):
    deadline = time.monotonic() + 240
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError, ValueError):  # not listening yet, or not ready
            if found := check():
                return found
        time.sleep(0.2)
    raise AssertionError(f"Never: {what}\n{(folder / 'servers.out').read_text()[-4000:]}")
