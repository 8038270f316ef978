"""The `facesieve` command.

A command loads only its own module. `--help` loads them all, so they import only Click, `options` and
`output` at the top, and numpy, Numba and the rest inside their functions.
"""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

import click

from facesieve.cli.output import note
from facesieve.errors import FacesieveError, InputError

# Each command's module, in the order that --help lists them.
_HOMES = {
    "demo": "demo",
    "compare": "queries",
    "search": "queries",
    "identify": "queries",
    "add": "galleries",
    "remove": "galleries",
    "subjects": "people",
    "rename": "people",
    "export": "galleries",
    "sync": "sync",
    "info": "galleries",
    "check": "galleries",
    "embed": "embed",
    "track": "track",
    "dedupe": "dedupe",
    "cluster": "people",
    "evaluate": "evaluate",
    "bench": "bench",
    "devices": "devices",
    "serve": "serve",
    "token": "token",
    "audit": "token",
    "recipe": "recipe",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_HOMES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command:
        if name not in _HOMES:
            raise click.NoSuchCommand(name, possibilities=_HOMES, ctx=ctx)
        return getattr(import_module(f"facesieve.cli.{_HOMES[name]}"), name)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110, "show_default": True},
)
@click.version_option(package_name="facesieve", message="%(prog)s %(version)s", help="Print the version.")
def app() -> None:
    """Exact face-feature comparison and top-K retrieval. Try `facesieve demo`."""


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status: 2 for bad input, 1 for any other failure."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: note(f"warning: {message}")  # type: ignore[assignment]
            with app.make_context("facesieve", list(arguments) or ["--help"]) as context:
                app.invoke(context)
        sys.stdout.flush()
        return 0
    except click.exceptions.Exit as ending:
        return ending.exit_code
    except click.ClickException as error:
        status, cause = error.exit_code, error.format_message().replace("\n\t", " ")  # choices
    except FacesieveError as error:
        status, cause = 2 if isinstance(error, InputError) else 1, error.explain("shell")
    except BrokenPipeError:
        return 1
    except OSError as error:
        status, cause = 1, str(error)
    except MemoryError:
        status, cause = 1, "out of memory"
    except KeyboardInterrupt:
        return 130
    note(f"error: {cause}")
    return status


def main() -> None:
    gc.set_threshold(200_000)  # starting up makes about 120,000 objects, and little garbage
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # deletes partial files
    if not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = run(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:  # or Python would complain of the same closed pipe as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # spares a last walk over all of them
    sys.exit(status)
