"""A small disk that can be filled."""

import contextlib
import os
import subprocess
import threading

SIZE = "2g"  # each embedded store reserves some hundred MB that it may never use


@contextlib.contextmanager
def mounted(folder):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={SIZE}", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextlib.contextmanager
def full(folder):
    """Room that is freed meanwhile is taken too, after a moment, so some writes get halfway."""
    over = threading.Event()

    def fill(file):
        while True:
            room = os.statvfs(folder)
            with contextlib.suppress(OSError):
                os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, room.f_bavail * room.f_frsize)
            if over.wait(0.5):
                return

    with open(filler := folder / "filler", "wb") as file:
        (thread := threading.Thread(target=fill, args=[file])).start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            filler.unlink()
