"""Results for standard output; notes and progress for standard error. Users' text stays text in both."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TextIO

_MEASURED_ROWS = 1000  # a table's columns fit this many rows, so that the rest can stream


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out so that no terminal obeys them."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def emit(columns: Sequence[str], rows: Iterable[Sequence[Any]], form: str) -> None:
    """Stream `rows` of text, Python numbers and None as a table, csv, json or jsonl."""
    out, rows = sys.stdout, iter(rows)
    rows = chain(list(islice(rows, 1)), rows)  # bad input is found before a header is printed
    if form == "table":
        _table(columns, rows, out)
    elif form == "csv":
        from facesieve.formats.cells import csv_line

        lines = map(csv_line, chain([columns], rows))
        out.writelines(line + "\n" for line in (map(printable, lines) if out.isatty() else lines))
    else:
        encode = json.JSONEncoder(default=str).encode  # Parquet may name queries by a UUID or a time
        objects: Iterable[str] = (encode(dict(zip(columns, row, strict=True))) for row in rows)
        if form == "json":
            objects = chain(["["], (("," if n else " ") + each for n, each in enumerate(objects)), ["]"])
        out.writelines(each + "\n" for each in objects)


def _table(columns: Sequence[str], rows: Iterator[Sequence[Any]], out: TextIO) -> None:
    from rich.cells import cell_len

    def show(cell: Any) -> str:
        return "-" if cell is None else f"{cell:.6g}" if isinstance(cell, float) else printable(str(cell))

    head = [columns, *islice(rows, _MEASURED_ROWS)]
    widths = [max(cell_len(show(cell)) for cell in column) for column in zip(*head, strict=True)]
    for row in chain(head, rows):
        cells = zip(map(show, row), widths, strict=True)
        out.write("  ".join(text + " " * (width - cell_len(text)) for text, width in cells).rstrip() + "\n")


@contextmanager
def progress(what: str, beside_results: bool = False) -> Iterator[Callable[[float], None]]:
    """A bar with the time left, if standard error is a terminal. Call the result with the fraction done.

    A bar `beside_results` is left out when those go to the terminal too, as it would draw over them.
    """
    if not sys.stderr.isatty() or (beside_results and sys.stdout.isatty()):
        yield lambda done: None
        return
    from rich import progress as bars
    from rich.console import Console

    title = bars.TextColumn("{task.description}", markup=False)
    parts = title, bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn()
    with bars.Progress(*parts, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(what), total=1)
        yield lambda done: bar.update(task, completed=done)
