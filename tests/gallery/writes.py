"""A fixed sequence of writes, and the rows that any number of them leave behind."""

import numpy as np

DIM = 24


def feature(serial):
    return (np.random.default_rng(serial).normal(size=DIM) + 1).astype(np.float32)


def label(serial):
    return f"<{serial}>"


def write(gallery, step):
    """Each step is one call. Rows are named after the step that wrote them, so leftovers can be traced."""
    kind, serials = step % 5, range(100 * step, 100 * step + 40)
    if kind in (0, 1):
        ids = [f"{step - kind}:{i}" for i in range(20 * kind, 20 * kind + 40)]  # the second replaces 20
        tags = [{"from": label(serial)} for serial in serials]
        gallery.add(np.array([feature(s) for s in serials]), ids, f"subject{label(step)}", tags, replace=True)
    elif kind == 2:
        gallery.update([f"{step - 2}:{i}" for i in range(10)], f"subject{label(step)}")
    elif kind == 3:
        gallery.remove(subjects=[f"subject{label(step - 3)}", f"subject{label(step - 7)}"])
    else:
        gallery.remove([f"{step - 9}:{i}" for i in range(10)])


def content(gallery):
    return [
        (id, values.tobytes(), subject, tags["from"])
        for chunk in gallery.chunks()
        for values, id, subject, tags in zip(chunk.features.values, *chunk[1:], strict=True)
    ]


class Model:
    """The three writing methods, on a dictionary."""

    def __init__(self):
        self.rows = {}

    def add(self, features, ids, subject, tags, replace):
        self.remove(ids)
        self.rows |= {
            id: (x.tobytes(), subject, t["from"]) for id, x, t in zip(ids, features, tags, strict=True)
        }

    def update(self, ids, subject):
        self.rows |= {id: (self.rows[id][0], subject, self.rows[id][2]) for id in ids}

    def remove(self, ids=(), subjects=()):
        self.rows = {id: row for id, row in self.rows.items() if id not in ids and row[1] not in subjects}

    def content(self):
        return [(id, *row) for id, row in self.rows.items()]


def all_bytes(folder):
    return b"".join(file.read_bytes() for file in sorted(folder.iterdir()))


def flip(file, at, bit=1):
    with file.open("r+b") as opened:
        opened.seek(at)
        (byte,) = opened.read(1)
        opened.seek(at)
        opened.write(bytes([byte ^ int(bit)]))
