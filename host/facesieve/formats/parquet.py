"""Parquet, through pyarrow."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from facesieve.errors import InputError, needs_extra
from facesieve.formats.columns import Columns, Settings, Stream, chunk_rows, counted_from, gathered
from facesieve.formats.hints import Hints
from facesieve.formats.roles import SAMPLE_ROWS, find_layout
from facesieve.formats.vectors import read_cell
from facesieve.standard.features import as_features


def _arrow() -> Any:
    with needs_extra("parquet", InputError):
        import pyarrow.parquet
    return pyarrow


def read(path: Path, hints: Hints, labels: bool = False) -> Stream:
    arrow = _arrow()
    try:
        # Without a buffer size, a whole row group is read at once, and that may be the whole file.
        with arrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            names = file.schema_arrow.names
            roles, dimensions = find_layout(path, names, _first_rows(file), hints, labels)
            wanted = dict.fromkeys(names[place] for place in [*roles.values(), *dimensions])
            feature = roles.pop("feature", None)
            row = 0
            for batch in file.iter_batches(chunk_rows(1024), columns=list(wanted)):
                columns = {role: batch[names[place]].to_pylist() for role, place in roles.items()}
                if dimensions:
                    columns["feature"] = np.array([batch[names[at]].to_numpy(False) for at in dimensions]).T
                with counted_from(row):
                    parts = (
                        [columns] if feature is None else _with_faces(columns, batch[names[feature]], hints)
                    )
                row += len(batch)
                yield from ((part, row / file.metadata.num_rows) for part in parts)
    except (arrow.ArrowException, UnicodeError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(f"this is not a sound Parquet file: {error}") from None


def _first_rows(file: Any) -> Iterator[Any]:
    for batch in file.iter_batches(SAMPLE_ROWS):
        # Python cannot hold every time, and no time is a feature.
        columns = [
            each.is_valid() if _arrow().types.is_temporal(each.type) else each for each in batch.columns
        ]
        yield from zip(*(column.to_pylist() for column in columns), strict=True)


def _with_faces(labels: Columns, cells: Any, hints: Hints) -> list[Columns]:
    """Lists of numbers are taken all at once, and any other cells one by one."""
    if hasattr(cells.type, "value_type") and _arrow().types.is_primitive(cells.type.value_type):
        return [labels | {"feature": as_features(cells).values}]
    rows = ([column[row] for column in labels.values()] for row in range(len(cells)))
    faces = (read_cell(cell, hints) for cell in cells.to_pylist())
    return list(gathered(list(labels), zip(rows, faces, strict=True)))


def write(file: IO[bytes], stream: Iterable[Columns]) -> None:
    arrow = _arrow()
    with ExitStack() as stack:
        writer = None
        for columns in stream:
            values, settings = columns.pop("feature"), Settings.of(columns)
            subject = "int64" if settings and settings.subjects == "int" else "string"
            types = {"subject": subject, "tags": "string", "scale": "float32", "offset": "float32"}
            arrays = {name: arrow.array(column, types.get(name)) for name, column in columns.items()}
            arrays["feature"] = arrow.FixedSizeListArray.from_arrays(values.reshape(-1), values.shape[1])
            table = arrow.table(arrays)
            writer = writer or stack.enter_context(
                arrow.parquet.ParquetWriter(
                    file, table.schema, use_dictionary=["facesieve", "subject", "tags"]
                )
            )
            writer.write_table(table)
