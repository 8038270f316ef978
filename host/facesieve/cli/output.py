"""Results for standard output; notes and progress for standard error. Users' text stays text in both."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice, repeat
from typing import Any

Column = Sequence[Any]
Block = Sequence[Column]  # some rows

_PIECE = 8192  # rows that are formatted together
_MEASURED_ROWS = 1000  # a table's columns fit at least this many rows, and the rest can stream


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out so that no terminal obeys them."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def emit(columns: Sequence[str], rows: Iterable[Sequence[Any]], form: str) -> None:
    """Print `rows` of text, Python numbers and None as a table, csv, json or jsonl."""
    stream(columns, [list(zip(*rows, strict=True))], form)


def stream(columns: Sequence[str], blocks: Iterable[Block], form: str) -> None:
    """`emit` for any number of rows. Formatting a column at a time is several times quicker than by row."""
    pieces: Iterator[Block] = (
        [column[start : start + _PIECE] for column in block]
        for block in blocks
        for start in range(0, len(block[0]) if block else 0, _PIECE)
    )
    pieces = chain(list(islice(pieces, 1)), pieces)  # bad input is found before a header is printed
    writers = {"table": _table, "csv": _csv, "json": _json, "jsonl": _json_lines}
    sys.stdout.writelines(writers[form](columns, pieces))


def _csv(columns: Sequence[str], pieces: Iterator[Block]) -> Iterator[str]:
    from facesieve.formats.cells import csv_column, csv_line

    def spell(column: Column) -> Column:
        return list(map(printable, csv_column(column))) if sys.stdout.isatty() else csv_column(column)

    yield csv_line(columns) + "\n"
    yield from (_filled(",".join(["%s"] * len(columns)) + "\n", piece, spell) for piece in pieces)


def _json_lines(columns: Sequence[str], pieces: Iterator[Block], lead: str = "") -> Iterator[str]:
    encode = json.JSONEncoder(default=str).encode  # Parquet may name queries by a UUID or a time
    fields = ", ".join(encode(name).replace("%", "%%") + ": %s" for name in columns)
    return (_filled(lead + "{" + fields + "}\n", piece, partial(_spelled, encode)) for piece in pieces)


def _json(columns: Sequence[str], pieces: Iterator[Block]) -> Iterator[str]:
    lines = _json_lines(columns, pieces, ",")
    yield "[\n" + next(lines, "").replace(",", " ", 1)  # a comma leads every row but the first
    yield from lines
    yield "]\n"


def _filled(line: str, piece: Block, spell: Callable[[Column], Column]) -> str:
    """`line` for each row, with numbers in full and other columns as `spell` gives them."""
    import orjson

    width, height = len(piece), len(piece[0])
    cells: list[Any] = [None] * (width * height)  # row by row
    for place, column in enumerate(piece):
        kinds = set(map(type, column))
        if kinds == {float} and math.isfinite(sum(column)):  # orjson is ten times as quick as repr
            column = orjson.dumps(column).decode()[1:-1].split(",")
        elif kinds != {int}:
            column = spell(column)
        cells[place::width] = column
    lines = line * height
    return lines % tuple(cells)


def _spelled(spell: Callable[[Any], str], column: Column) -> list[str]:
    """Names recur, so each is spelled once. Other cells can be equal and look different, as 1 and 1.0 do."""
    if set(map(type, column)) <= {str, type(None)}:
        spell = {cell: spell(cell) for cell in set(column)}.__getitem__
    return list(map(spell, column))


def _table(columns: Sequence[str], pieces: Iterator[Block]) -> Iterator[str]:
    from rich.cells import cell_len

    def show(cell: Any) -> str:
        return "-" if cell is None else f"{cell:.6g}" if isinstance(cell, float) else printable(str(cell))

    def shown(column: Column) -> list[str]:
        kinds = set(map(type, column))
        if kinds in ({int}, {float}):
            return list(map(str if int in kinds else "{:.6g}".format, column))
        return _spelled(show, column)

    def padded(texts: list[str], width: int) -> Iterable[str]:
        if "".join(texts).isascii():
            return map(str.ljust, texts, repeat(width))
        return (text + " " * (width - cell_len(text)) for text in texts)

    head = [[name] for name in columns]
    rest = ([shown(column) for column in piece] for piece in pieces)
    for piece in rest:
        head = [above + below for above, below in zip(head, piece, strict=True)]
        if len(head[0]) > _MEASURED_ROWS:
            break
    widths = [max(map(cell_len, texts)) for texts in head]
    for piece in chain([head], rest):
        lines = map("  ".join, zip(*map(padded, piece, widths), strict=True))
        yield "\n".join(map(str.rstrip, lines)) + "\n"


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
