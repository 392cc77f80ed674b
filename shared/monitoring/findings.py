"""What was looked at, what was found, and what to do about it."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True):
    """A fault needs the operator. A warning costs speed or safety, or may pass by itself."""

    topic: str
    level: Literal["ok", "warning", "fault"]
    text: str
    fix: str | None = None


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    for size, unit in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= 2 * size:
            return counted(int(seconds // size), unit)
    return counted(round(seconds), "second")
