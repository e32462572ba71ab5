"""The `rootshift` command: parse, call the library, print. Nothing here imports torch."""

import atexit
import gc
import logging
import os
import sys
from typing import Annotated

import typer

import rootshift
from rootshift.cli import (
    adapt_commands,
    explain_command,
    monitor_command,
    repair_command,
    search_commands,
    server_commands,
    utility_commands,
)
from rootshift.cli.printing import warn

BAD_INPUT = 2
INTERRUPTED = 130
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    utility_commands.demo,
    explain_command.explain,
    adapt_commands.adapt,
    server_commands.label,
    repair_command.repair,
    monitor_command.monitor,
    adapt_commands.predict,
    adapt_commands.evaluate,
    search_commands.index,
    search_commands.search,
    server_commands.serve,
    adapt_commands.sweep,
    utility_commands.render,
    utility_commands.export,
    utility_commands.cache,
):
    app.command()(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"rootshift {rootshift.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Explain, adapt to and search across visual domain shift."""


def program() -> None:
    """`main`, in a process that is ours alone."""
    # Imports make a million lasting objects. Walking them again and again takes a second.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    code = [1]
    # So does taking them apart at the end. Registered first, this runs after all other clean-up.
    atexit.register(lambda: _end_now(code[0]))
    try:
        main()
    except SystemExit as stop:
        code[0] = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        raise


def _end_now(code: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


def main() -> None:
    logging.getLogger("rootshift").addHandler(logging.StreamHandler())
    try:
        app(prog_name="rootshift")
    except rootshift.RootshiftError as error:
        warn(f"rootshift: {error}")
        sys.exit(BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
