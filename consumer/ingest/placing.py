"""How the Butler is to take a data product: by transfer mode `auto`, unless that would lose or mistake a file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from consumer.queues.extras import needing

with needing("ingestd"):
    from lsst.resources import ResourcePath

AUTO, LINK, DIRECT = "auto", "link", "direct"
# This is `auto` too, in a call of its own: beside a file from inside, the Butler would not link those from outside.
IN_PLACE = "in place"

_PLAIN = re.compile(r"[\w./+=,@ -]*")


def placed(place: Any, roots: Sequence[Any]) -> tuple[Any, str]:
    """The `ResourcePath` to give the Butler, and the way. `roots` are those of its datastores."""
    if (inside := _below(place, roots)) is not None:
        # The Butler reads a path in its datastore as a URL, so `a%41` would stand for the file `aA`.
        plain = _PLAIN.fullmatch(inside) and place.unquoted_path.endswith(f"/{inside}")
        return place, IN_PLACE if plain else DIRECT
    if place.isLocal and os.path.islink(place.ospath):
        # Given a link to where it would put the file, the Butler replaces the file by a link to itself.
        real = ResourcePath(Path(os.path.realpath(place.ospath)).as_uri(), forceDirectory=False)
        if real.getExtension() == place.getExtension():  # which that place would have
            return real, AUTO if _below(real, roots) is None else LINK
    return place, AUTO


def _below(place: Any, roots: Sequence[Any]) -> str | None:
    return next((path for root in roots if (path := place.relative_to(root)) is not None), None)
