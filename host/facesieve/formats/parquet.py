"""Parquet, through pyarrow."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from facesieve.errors import InputError, needs_extra
from facesieve.formats.columns import Columns, Hints, Settings, Stream, chunk_rows, find_layout


def _arrow() -> Any:
    with needs_extra("parquet", InputError):
        import pyarrow.parquet
    return pyarrow


def read(path: Path, hints: Hints, labels: bool = False) -> Stream:
    arrow = _arrow()
    try:
        # Without a buffer size, a whole row group is read at once, and that may be the whole file.
        with arrow.parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            names, count, row = file.schema_arrow.names, file.metadata.num_rows, 0
            layout = find_layout(names, hints, labels)
            layout.confirm(names, labels)
            roles = {role: names[place] for role, place in layout.roles.items()}
            dimensions = [names[place] for place in layout.dimensions]
            wanted = list(dict.fromkeys([*roles.values(), *dimensions]))
            feature = roles.pop("feature", None)
            for batch in file.iter_batches(chunk_rows(1024), columns=wanted):
                columns = {role: batch[name].to_pylist() for role, name in roles.items()}
                if feature is not None:
                    columns["feature"] = _lists(batch[feature], row)
                elif dimensions:
                    columns["feature"] = np.array([batch[name].to_numpy(False) for name in dimensions]).T
                row += len(batch)
                yield columns, row / count
    except (arrow.ArrowException, UnicodeError, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(f"this is not a sound Parquet file: {error}") from None


def _lists(column: Any, first: int) -> np.ndarray:
    column = getattr(column, "storage", column)  # a tensor type wraps a list
    if not hasattr(column, "value_lengths"):
        raise InputError(f"the features must be lists of numbers, not {column.type}")
    lengths = column.value_lengths().fill_null(0).to_numpy()
    if (odd := (lengths != lengths[0]) | (lengths == 0)).any():
        raise InputError(f"row {first + odd.argmax()} has {lengths[odd.argmax()]} values, unlike the others")
    return column.flatten().to_numpy(False).reshape(len(column), -1)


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
