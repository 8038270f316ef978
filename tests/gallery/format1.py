"""What format1.zip and format2.zip hold: two synthetic galleries, as each format's first release wrote them.

An archive must never be made again. It is the proof that galleries of that release still open.
format1_names.zip has one gallery of format 1, `names`, whose subjects were typed in several ways.
"""

import numpy as np

import facesieve as fs


def _values(count, dim):
    """Whole numbers from a formula, since numpy's random streams may change."""
    return (np.arange(count * dim).reshape(count, dim) ** 2 * 7919 + 13) % 251 - 100


def floats(new):
    gallery = new(10, model="synthetic")
    features, ids = _values(70, 10).astype(np.float32) / 8, [f"{i:03}" for i in range(70)]
    tags = [{"site": ["深圳", 7]} if i % 2 else {} for i in range(70)]
    gallery.add(features[:60], ids[:60], [f"s{i // 3}" if i else None for i in range(60)], tags[:60])
    gallery.add(features[60:], ids[60:], tags=tags[60:])
    gallery.update("005", "s0", {"site": "east"})
    gallery.remove(["002", "069"])
    return gallery


def centred_int8(new):
    gallery = new(3, "int8", "euclidean", s=2.0, c=0.5)
    gallery.add(fs.Features((_values(1030, 3) // 2).astype(np.int8), 0.25, 9))
    gallery.add(np.ones((2, 3)), [5000, -7], 1, {"site": "深圳"})
    gallery.update([0, 1, 2], 1)
    gallery.remove(4)
    return gallery


GALLERIES = {"floats": floats, "centred_int8": centred_int8}


def names(new):
    gallery = new(128, "int8")
    subjects = ["Zo\u00eb Lee", "Zoe\u0308 Lee", "Zo\u00eb Lee ", "Zo\u00eb\u00a0Lee", " ", "Bo"]
    ids = ["Zo\u00eb", "Zoe\u0308", "c", "c ", "e", "f"]
    gallery.add(_values(6, 128).clip(-128, 127).astype(np.int8), ids, subjects, [{"age": "18"}] * 6)
    return gallery
