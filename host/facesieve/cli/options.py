"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

Format = Annotated[Literal["table", "csv", "json", "jsonl"], Option("--format", help="How results print.")]
Engine = Annotated[Literal["auto", "cpu", "card"], Option(help="What scans the gallery.")]
Xclbin = Annotated[Path | None, Option(help="The card's bitstream, in place of $FACESIEVE_XCLBIN.")]
