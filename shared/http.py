"""The client side of HTTP: sessions, and what a failure means."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import requests
import urllib3

from shared.errors import BadInput, Outage

CONNECT_SECONDS = 10


def check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise BadInput(f"{public_url(url)!r} is no address: it must start with http:// or https:// and name a host")
    return url


def public_url(url: str) -> str:
    """Without user, password and query, any of which may be secret."""
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()


def new_session(url: str, token: str | None = None) -> requests.Session:
    """A session for one server. It reads proxies and certificates from the environment once, not for each request."""
    session = requests.Session()
    found = session.merge_environment_settings(url, {}, None, None, None)
    session.proxies, session.verify, session.trust_env = dict(found["proxies"]), found["verify"], False
    if token:
        session.headers["Authorization"] = f"Bearer {token}"
    return session


def per_thread(make: Callable[[], requests.Session]) -> Callable[[], requests.Session]:
    local = threading.local()

    def session() -> requests.Session:
        if not hasattr(local, "session"):
            local.session = make()
        return local.session  # type: ignore[no-any-return]

    return session


@contextmanager
def reaching(url: str) -> Iterator[None]:
    """Turns network faults into outages."""
    try:
        yield
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        raise Outage(f"cannot reach {public_url(url)}: {cause}") from None


def reason_of(response: requests.Response) -> str:
    """The `error` of one of our own answers, or the status of any other."""
    if response.headers.get("Content-Type") == "application/json" and "error" in (answer := response.json()):
        return str(answer["error"])
    return f"{public_url(response.url)} answered {response.status_code} {response.reason}"
