"""The host's own time to drive a card through XRT or PYNQ, with the virtual card's work taken out.

make virtual-card RUN="python -m tests.bench.xrt"
"""

import argparse
import os
from time import perf_counter

import numpy as np

import facesieve as fs
from sim.virtual_card.machine import Panel
from tests.bench.data import as_type, draw, peak_of

CHUNK = 100_000


def measure(panel, action):
    """What `action` adds to the card's counters, and the seconds that are not the card's."""
    before, began = panel.counters(), perf_counter()
    action()
    seconds = perf_counter() - began
    work = {name: count - before[name] for name, count in panel.counters().items()}
    return work | {"host": seconds - (work["pass_ns"] + work["memory_ns"]) / 1e9}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--searches", type=int, default=11)
    parser.add_argument("--driver", default="xrt")
    options = parser.parse_args()

    queries, panel = draw(6 * options.searches, seed=0), Panel()
    with fs.CardEngine(os.environ["FACESIEVE_XCLBIN"], [0], options.driver) as engine:
        with fs.Gallery(512, engine=engine) as warm:  # compiles or loads the kernels
            warm.add(as_type(queries, "int8"))
            warm.search(queries[:6])
        gallery = fs.Gallery(512, engine=engine)
        for start in range(0, options.rows, CHUNK):
            rows = draw(min(CHUNK, options.rows - start), seed=1 + start)
            gallery.add(as_type(rows, "int8", peak_of(queries)))

        upload = measure(panel, lambda: gallery.search(queries[0]))
        print(f"first search, which uploads {upload['bytes_to_device'] / 1e6:.0f} MB: {upload['host']:.2f} s")
        searches = [
            measure(panel, lambda six=six: gallery.search(six)) for six in np.split(queries, options.searches)
        ]
    single = [search for search in searches if search["passes"] == 1]
    times = 1e3 * np.array([search["host"] for search in single])
    print(
        f"six queries, K = 10: median {np.median(times):.2f} ms, from {times.min():.2f} to {times.max():.2f}"
    )
    print(f"{len(single)} of {len(searches)} searches took one pass")
    for name in ("allocations", "syncs_to_device", "syncs_from_device"):
        print(f"{name}: at most {max(search[name] for search in single)}")


if __name__ == "__main__":
    main()
