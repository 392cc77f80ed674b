"""`status`, `export` and `start-over`."""

import json
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from deltasync.options import Json, with_settings
from deltasync.reach import Target, reach, status_of


def register(app: typer.Typer) -> None:
    app.command()(status)
    app.command()(export)
    app.command("start-over")(start_over)


@with_settings
def status(target: Target, as_json: Json = False) -> None:
    """Show where a service stands, and what needs attention."""
    found = status_of(target)
    print(json.dumps(found, indent=2) if as_json else "\n".join(_lines(found)))


@with_settings
def export(
    target: Target,
    at: Annotated[str | None, typer.Option(help="The state at this point, not now.", metavar="SEQUENCE|TIME")] = None,
) -> None:
    """Write the data as the log has it to standard output, as N-Quads with exact terms."""
    with reach(target, writes=False) as service:
        sys.stdout.buffer.writelines(service.stream("/export", at=at))


@with_settings
def start_over(target: Target) -> None:
    """Have a consumer remove what it replicated, and copy its producer anew."""
    with reach(target) as service:
        service.post("/start-over")
    print("The consumer starts over at its next poll.")


def _lines(found: dict[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in found.items():
        label = f"{indent}{name.replace('_', ' ')}:"
        if isinstance(value, dict) and value:
            yield label
            yield from _lines(value, indent + "  ")
        else:
            shown = {True: "yes", False: "no"}[value] if isinstance(value, bool) else value
            yield f"{label:<22} {'none' if value in (None, {}, []) else shown}"
