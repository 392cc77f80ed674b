"""Follows another service's feed."""

import gzip
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import requests
import zstandard

from shared.changes import Position, Run
from shared.errors import Diverged, Outage, Refused
from shared.feed import pages
from shared.http import CONNECT_SECONDS, per_thread, public_url, reaching, reason_of
from shared.journal import blocks
from shared.journal.journal import Journal, in_blocks
from shared.spool import Spool

ANSWER_SECONDS = 30
CHUNK_CHARACTERS = 1 << 17
HELD_CHARACTERS = 8 << 20


class ViewChanged(Diverged):
    """The token now sees other graphs than those that were followed so far."""


class FeedClient:
    def __init__(self, url: str, session: Callable[[], requests.Session]) -> None:
        self.url = url.rstrip("/")
        self._session = per_thread(session)
        self._decompressor = zstandard.ZstdDecompressor()

    def identify(self) -> pages.Header:
        """The header of the first page, which names the log and the view."""
        with self.page(None) as (header, _):
            return header

    @contextmanager
    def page(
        self, after: Position | None, view: str | None = None, wait: float = 0
    ) -> Iterator[tuple[pages.Header, Iterator[Run]]]:
        query: dict[str, Any] = {"after": after.sequence, "log": after.log, "hash": after.hash} if after else {}
        query |= {"view": view, "wait": wait or None}
        options: dict[str, Any] = {"stream": True, "timeout": (CONNECT_SECONDS, wait + ANSWER_SECONDS)}
        headers = {"Accept-Encoding": "zstd, gzip"}
        with (
            reaching(self.url),
            self._session().get(f"{self.url}/feed", params=query, headers=headers, **options) as got,
        ):
            if got.status_code != 200:
                raise self._failure(got)
            try:
                header, runs = pages.read(iter(partial(self._text(got).read, CHUNK_CHARACTERS), ""))
                if after and (header.start != after or header.view != (view or header.view)):
                    raise Outage(f"{public_url(self.url)} answered with another page than the one asked for")
                yield header, runs
            except (zstandard.ZstdError, gzip.BadGzipFile, EOFError, UnicodeDecodeError) as error:
                raise Outage(f"the page was damaged on its way: {error}") from None

    def pull(self, journal: Journal, wait: float = 0) -> bool:
        """Add the next page to our copy of the log. Returns whether more is ready."""
        head = journal.head()
        held: list[Run] = []
        spooled = Spool()
        # The whole page is checked first, so that the database never waits for the network.
        with self.page(head, journal.view, wait) as (header, runs):
            for some, size in in_blocks(runs, HELD_CHARACTERS):
                if size < HELD_CHARACTERS:
                    held = some
                else:
                    spooled.append("".join(map(blocks.format_run, some)))

        def checked() -> Iterator[Run]:
            for text in spooled:
                yield from (blocks.parse_run(*parts) for parts in blocks.split_runs(text))
            yield from held

        if header.end != head:
            journal.extend(head, checked())
        return header.full

    def _text(self, response: requests.Response) -> IO[str]:
        stream: Any = response.raw
        stream.auto_close = False
        if (encoding := response.headers.get("Content-Encoding")) == "zstd":
            stream = self._decompressor.stream_reader(stream, read_across_frames=True, closefd=False)
        elif encoding == "gzip":
            stream = gzip.GzipFile(fileobj=stream)
        return io.TextIOWrapper(stream, encoding="utf-8", newline="\n")

    def _failure(self, response: requests.Response) -> Exception:
        reason, status = reason_of(response), response.status_code
        if status == 409:
            return (ViewChanged if response.json().get("conflict") == "view" else Diverged)(reason)
        if status in (401, 403):
            return Refused(f"{public_url(self.url)} refuses our token: set DELTASYNC_TOKEN to its read token")
        return (Outage if status >= 500 or status == 429 else Refused)(reason)
