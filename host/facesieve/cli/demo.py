"""The command that shows facesieve at work on real faces."""

from __future__ import annotations

import shlex
from contextlib import closing
from pathlib import Path
from typing import Any

from click import command

from facesieve.cli import options
from facesieve.cli.output import printable, stream

DATA = Path(__file__).parents[1] / "data" / "orl_mbf512.npy"
_ENROLLED, _KNOWN = 5, 30  # of each person's ten photos, and of the forty people
_THRESHOLD = 0.5


@command()
@options.engine
@options.xclbin
def demo(engine: str, xclbin: Path | None) -> None:
    """Search 400 real face features."""
    import numpy as np

    from facesieve.cli import inputs
    from facesieve.cli.queries import HIT_COLUMNS, hits
    from facesieve.engines import resolve
    from facesieve.formats import Hints
    from facesieve.gallery import Gallery

    features, ids, subjects, _ = inputs.read(DATA, Hints()).whole()
    ids, subjects, rows = np.array(ids), np.array(subjects), np.arange(len(features))
    known = rows // 10 < _KNOWN
    enrolled = known & (rows % 10 < _ENROLLED)
    probes, strangers = known & ~enrolled, ~known

    with (
        closing(resolve(engine, xclbin)) as scanner,
        Gallery(features.dim, "int8", engine=scanner) as gallery,
    ):
        gallery.add(features[enrolled], ids[enrolled], subjects[enrolled])
        shown = [probes.argmax(), strangers.argmax()]
        matches = gallery.search(features[shown], k=3, per_subject=True)
        answers: Any = gallery.identify(features, max_distance=_THRESHOLD)
    names = np.array([match and match.subject for match in answers], object)

    print(
        f"Enrolled {enrolled.sum()} photos of {_KNOWN} people as int8, on the {matches.stats.engine} engine."
    )
    print("The nearest people to a new photo of one of them, and to a stranger:\n")
    stream(HIT_COLUMNS, [hits(ids[shown].tolist(), matches)], "table")
    print(f"\nWithin a cosine distance of {_THRESHOLD}:")
    print(f"  {(names[probes] == subjects[probes]).sum()} of {probes.sum()} new photos were named rightly;")
    print(f"  {sum(map(bool, names[strangers]))} of {strangers.sum()} photos of strangers were named.")
    print(f"\nTry them yourself:\n  facesieve evaluate {printable(shlex.quote(str(DATA)))}")
    print("\nThe features come from the ORL Database of Faces, by AT&T Laboratories Cambridge")
    print("(formerly the Olivetti Research Laboratory); see Samaria and Harter, 1994.")
