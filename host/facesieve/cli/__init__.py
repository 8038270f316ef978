"""The `facesieve` command.

`--help` imports every command's module, so those import only Typer, `options` and `output` at the top,
and numpy, Numba and the rest inside their functions.
"""

import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from facesieve.cli.output import note
from facesieve.errors import FacesieveError, InputError

# "module:function", in the order that --help lists them. A Typer app in its place makes a group.
COMMANDS: list[str] = [
    "demo:demo",
    "queries:compare",
    "queries:search",
    "queries:identify",
    "galleries:add",
    "galleries:remove",
    "people:subjects",
    "people:rename",
    "galleries:export",
    "sync:sync",
    "galleries:info",
    "galleries:check",
    "embed:embed",
    "track:track",
    "dedupe:dedupe",
    "people:cluster",
    "evaluate:evaluate",
    "bench:bench",
    "devices:devices",
    "serve:serve",
    "token:token",
    "token:audit",
    "recipe:recipe",
]

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,  # they could print features
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _line in COMMANDS:
    _module, _name = _line.split(":")
    _command = getattr(import_module(f"facesieve.cli.{_module}"), _name)
    if isinstance(_command, typer.Typer):
        app.add_typer(_command, name=_name)
    else:
        app.command()(_command)


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"facesieve {version('facesieve')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Exact face-feature comparison and top-K retrieval. Try `facesieve demo`."""


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status: 2 for bad input, 1 for any other failure."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: note(f"warning: {message}")  # type: ignore[assignment]
            status = app(list(arguments) or ["--help"], prog_name="facesieve", standalone_mode=False)
        sys.stdout.flush()
        return status or 0
    except typer.TyperException as error:
        status, cause = error.exit_code, error.format_message()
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
    gc.set_threshold(100_000)  # importing Numba makes many objects, and little garbage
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
