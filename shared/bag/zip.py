"""A bag as a zip archive."""

import contextlib
import lzma
import stat
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from shared.bag.container import CHUNK, Container, Damaged, Entry, name_of
from shared.bag.findings import Findings
from shared.errors import BadInput

ENCRYPTED, UTF8_NAME = 0x1, 0x800
MADE_ON_WINDOWS = 0
LONGEST_LINK = 4096


class Zip(Container):
    form = "zip"

    def __init__(self, path: Path, findings: Findings) -> None:
        super().__init__(findings)
        with _damage():
            self._archive = zipfile.ZipFile(path)
        for member in self._archive.infolist():
            if member.flag_bits & ENCRYPTED:
                raise BadInput(f"{path} is encrypted; unpack it and validate the folder")
            name = _name(member)
            entry = Entry(name, "folder" if name.endswith("/") else "file", member.file_size, member)
            if stat.S_ISLNK(member.external_attr >> 16):
                entry.kind = "symlink"
                entry.target = name_of(next(self.chunks(entry), b"")[:LONGEST_LINK])
            self.add(entry)

    def chunks(self, entry: Entry) -> Iterator[bytes]:
        if entry.place.header_offset < 0:
            raise Damaged("the zip archive is damaged: its directory points outside it")
        left = entry.size
        with _damage(), self._archive.open(entry.place) as stream:
            while chunk := stream.read(CHUNK):
                left -= len(chunk)
                yield chunk
        if left:
            raise Damaged("the zip archive is damaged: its directory gives another size")

    def close(self) -> None:
        self._archive.close()


def _name(member: zipfile.ZipInfo) -> str:
    """macOS writes UTF-8 names without the flag that says so, and PowerShell 5 parts folders with backslashes."""
    name = member.filename
    if not member.flag_bits & UTF8_NAME:
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/") if member.create_system == MADE_ON_WINDOWS else name


@contextlib.contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise BadInput(f"the zip archive cannot be read ({error}); unpack it and validate the folder") from error
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeError, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # the disk's fault; bzip2 reports damage without a number
            raise
        raise Damaged(f"the zip archive is damaged: {error}") from error
