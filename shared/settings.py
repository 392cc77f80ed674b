"""The one way to declare settings: a keyword-only dataclass whose fields are made by `setting`, `secret` or `group`.

Settings modules import nothing heavy, since the command line loads all of them at start.
"""

import dataclasses
import re
from dataclasses import MISSING
from typing import Any


def setting(
    help: str, default: Any = MISSING, *, flag: str | None = None, metavar: str | None = None, rival: str | None = None
) -> Any:
    """An option and its variable. A default of `[]` makes it repeatable; in the variable, blanks part the values.

    When the option `rival` is typed, this one's variable does not count.
    """
    metadata = {"help": help, "flag": flag, "metavar": metavar, "secret": False, "rival": rival}
    if default == []:
        return dataclasses.field(default_factory=list, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def secret(help: str, *, flag: str | None = None) -> Any:
    """A `str | None` that only a variable sets, so that it never shows in a process list."""
    return dataclasses.field(default=None, repr=False, metadata={"help": help, "flag": flag, "secret": True})


def group(settings: type) -> Any:
    """The settings of one feature, nested in those of a service."""
    return dataclasses.field(default_factory=settings)


def flag_of(field: dataclasses.Field[Any]) -> str:
    return field.metadata["flag"] or "--" + field.name.replace("_", "-")


def variable_of(flag: str) -> str:
    return "DELTASYNC_" + flag.removeprefix("--").replace("-", "_").upper()


def listed(values: list[str]) -> frozenset[str]:
    """The IRIs or words of a repeatable setting, also where they were typed with commas or in angle brackets."""
    parts = (part for value in values for part in re.split(r",(?=\s|<|[a-z]+(?::|,|$)|$)|\s", value))
    return frozenset(part.strip("<>") for part in parts if part)
