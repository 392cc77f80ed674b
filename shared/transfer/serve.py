"""The routes by which a producer hands out files: a manifest, batches of small files, and ranges of large ones."""

import hashlib
import os
import stat
import struct
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import flask
import msgspec
import zstandard

from shared.limits import SHARE_REQUEST_BYTES
from shared.transfer.digests import Digests, stamp_of
from shared.transfer.turns import turn
from shared.transfer.wire import PACKING, SMALL, Entry, Names

ABSENT = "the producer does not have it"
BLOCK = 1 << 20
MANIFEST_SECONDS = 5.0
SAMPLE = 32 << 10


def file_routes(locate: Callable[[Sequence[str]], Mapping[str, Path]]) -> flask.Blueprint:
    """`locate` gives the path of each named file that the caller of this request may have."""
    routes = flask.Blueprint("share", __name__, url_prefix="/share")
    digests = Digests()

    @routes.post("/manifest")
    def manifest() -> flask.Response:
        """The size and SHA-256 of each named file."""
        names = _names()
        with turn():
            paths = locate(names)
            deadline = time.monotonic() + MANIFEST_SECONDS
            entries = [_describe(name, paths.get(name), digests, deadline) for name in names]
        return _answer([msgspec.json.encode(entries)], mimetype="application/json")

    @routes.post("/batch")
    def batch() -> flask.Response:
        """Small files in the order named, each after its length in four bytes, which is -1 for one that is absent."""
        names = _names()
        with turn():
            paths = locate(names)
        return _answer(_frames(deque(paths.get(name) for name in names)))

    @routes.get("/file")
    def file() -> flask.Response:
        """The file `name`, or one range of it."""
        name = flask.request.args.get("name", "")
        try:
            opened = open(_status(locate([name]).get(name))[0], "rb", buffering=0)  # noqa: SIM115
        except OSError:
            flask.abort(404, ABSENT)
        try:
            response = _range(opened)
        except BaseException:
            opened.close()
            raise
        response.call_on_close(opened.close)
        return response

    return routes


def _names() -> list[str]:
    flask.request.max_content_length = SHARE_REQUEST_BYTES
    try:
        return msgspec.json.decode(flask.request.get_data(), type=Names).names
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        flask.abort(400, f'expected {{"names": [...]}}: {error}')


def _status(path: Path | None) -> tuple[Path, os.stat_result]:
    # Opening a named pipe would hang the thread.
    if path is None or not stat.S_ISREG((status := os.stat(path)).st_mode):
        raise FileNotFoundError
    return path, status


def _small(path: Path, status: os.stat_result) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, min(status.st_size, SMALL))
    finally:
        os.close(descriptor)


def _describe(name: str, located: Path | None, digests: Digests, deadline: float) -> Entry:
    try:
        path, status = _status(located)
        if status.st_size > SMALL:
            return Entry(name, status.st_size, digests.get(path, status, max(0, deadline - time.monotonic())))
        content = _small(path, status)
        return Entry(name, len(content), hashlib.sha256(content).hexdigest())
    except (FileNotFoundError, NotADirectoryError):
        return Entry(name, error=ABSENT)
    except OSError as error:
        return Entry(name, error=f"the producer cannot read it: {error.strerror}")


def _frames(paths: deque[Path | None]) -> Iterator[bytes]:
    # A new connection takes little at first, and other requests wait for their turn.
    most = SAMPLE
    while paths:
        parts, size, most = [], 0, min(2 * most, BLOCK // 2)
        with turn():
            while paths and size < most:
                try:
                    content = _small(*_status(paths.popleft()))
                    parts += [struct.pack(">i", len(content)), content]
                    size += len(content)
                except OSError:
                    parts.append(struct.pack(">i", -1))
        yield b"".join(parts)


def _range(file: BinaryIO) -> flask.Response:
    status = os.fstat(file.fileno())
    size, tag = status.st_size, f'"{stamp_of(status)}"'
    wanted = flask.request.range if size and flask.request.headers.get("If-Range", tag) == tag else None
    span = wanted.range_for_length(size) if wanted else (0, size)
    if span is None:
        return flask.Response(status=416, headers={"Content-Range": f"bytes */{size}"})
    start, end = span
    blocks = (os.pread(file.fileno(), min(BLOCK, end - at), at) for at in range(start, end, BLOCK))
    response = _answer(blocks, length=end - start)
    response.headers.update({"ETag": tag, "Accept-Ranges": "bytes"})
    if wanted:
        response.status_code = 206
        response.headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
    return response


def _answer(
    blocks: Iterable[bytes], *, length: int | None = None, mimetype: str = "application/octet-stream"
) -> flask.Response:
    """Packed if the caller insists, or leaves it to us and the first block shrinks."""
    rest = iter(blocks)
    first = next(rest, b"")
    packing = flask.request.headers.get(PACKING)
    packed = packing == "always" or (packing == "auto" and _shrinks(first[:SAMPLE]))

    def body() -> Iterator[bytes]:
        if packed:
            packer = zstandard.ZstdCompressor(level=1).compressobj()
            yield packer.compress(first)
            yield from map(packer.compress, rest)
            yield packer.flush()
        else:
            yield first
            yield from rest

    response = flask.Response(body(), mimetype=mimetype, headers={"Cache-Control": "no-store, no-transform"})
    if packed:
        response.headers[PACKING] = "zstd"
    elif length is not None:
        response.content_length = length
    return response


def _shrinks(sample: bytes) -> bool:
    return len(zstandard.compress(sample, 1)) < 0.85 * len(sample)
