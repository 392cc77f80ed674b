"""Assembles the command line."""

import importlib
import pkgutil
import sys

import typer

from deltasync import commands
from deltasync.options import add_variables
from shared.errors import DeltasyncError


def build() -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback()
    def deltasync() -> None:
        """Keep RDF triplestores, and the files they describe, in step."""

    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    command = typer.main.get_command(build())
    add_variables(command)
    try:
        command(prog_name="deltasync")
    except (DeltasyncError, OSError) as error:
        print(f"deltasync: {error}", file=sys.stderr)
        sys.exit(2)
