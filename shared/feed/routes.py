"""`GET /feed`."""

import threading
from collections.abc import Iterator
from itertools import chain

import flask

from shared.changes import Position
from shared.errors import Outage
from shared.feed import pages
from shared.journal.journal import Journal
from shared.limits import LONG_POLL_SECONDS, LONG_POLLS
from shared.service.web import allow, compressed, grant, number


def feed_routes(journal: Journal) -> flask.Blueprint:
    routes = flask.Blueprint("feed", __name__)
    # Each long poll holds a thread, and the webhook must always find one.
    long_polls = threading.Semaphore(LONG_POLLS)

    @routes.get("/feed")
    @allow("read")
    def feed() -> flask.Response | tuple[dict[str, str], int]:
        asked, view = flask.request.args, grant().view
        after, wait = number("after", 0), min(number("wait", 0.0), LONG_POLL_SECONDS)
        start = journal.position_at(after)
        if conflict := _conflict(journal, start, after, asked.get("log"), asked.get("hash")):
            return conflict, 409
        if asked.get("view", view.id) != view.id:
            return {"conflict": "view", "error": "this token now sees other graphs than before"}, 409
        assert start
        if wait:
            if not long_polls.acquire(blocking=False):
                raise Outage(f"{LONG_POLLS} readers are waiting already")
            try:
                journal.wait(after, wait)
            finally:
                long_polls.release()
        header = pages.plan(journal, start, view)
        response = compressed(_started(pages.write(journal, header, view)), pages.MEDIA_TYPE, level=1)
        # Without log and view in it, the same address may come to mean another page.
        immutable = header.full and "log" in asked and "view" in asked
        response.headers["Cache-Control"] = "private, max-age=31536000, immutable" if immutable else "no-store"
        response.vary.add("Authorization")
        return response

    return routes


def _conflict(
    journal: Journal, start: Position | None, after: int, log: str | None, chained: str | None
) -> dict[str, str] | None:
    if log not in (None, journal.id):
        return {"conflict": "log", "error": f"the producer serves log {journal.id}, not log {log}"}
    if start is None:
        ends = journal.head().sequence
        return {"conflict": "fork", "error": f"the producer's log ends at {ends}, before {after}: it was restored"}
    if chained not in (None, start.hash):
        return {"conflict": "fork", "error": f"the producer's log has other changes up to {after}: it was restored"}
    return None


def _started(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """So that a database that is away gives a 503, not a broken answer."""
    return chain([next(chunks), next(chunks)], chunks)
