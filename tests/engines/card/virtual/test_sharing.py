"""Large galleries, several cards, several threads and several engines."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import facesieve as fs
from sim.virtual_card.machine import Panel
from tests.engines.card.virtual.helpers import FULL_XCLBIN, Twins, change, features, wait_for_hang


def churn(twins):
    """Check after adds and removals, and from several threads."""
    assert twins.check().engine == "card"
    added = twins.add(twins.queries)
    twins.remove([added[0], *twins.expected.search(twins.queries[1], 3).ids[0, 1:]])
    with ThreadPoolExecutor(3) as threads:
        assert all(threads.map(twins.check, np.array_split(twins.queries, 3)))


def test_a_gallery_larger_than_one_bank(panel, driver):
    with fs.CardEngine(FULL_XCLBIN, [0], driver) as engine:
        twins = Twins(engine, 1, dim=1024)
        for seed in range(10, 18):
            twins.add(features(33_000, 1024, seed))
        assert change(panel, lambda: churn(twins))["bytes_to_device"] > 256 << 20


def test_a_gallery_on_two_cards(open_card):
    with open_card(devices=None) as engine:
        twins, second = Twins(engine, 5001), Panel(1)
        assert 0.5 < change(second, twins.check)["bytes_to_device"] / (5001 * 128) < 0.6
        churn(twins)
        twins.check(k=100)


def test_threads_search_while_another_adds_and_removes(open_card):
    with open_card(devices=None) as engine:
        gallery, stable, stop = fs.Gallery(128, engine=engine), features(1500), threading.Event()
        gallery.add(stable)

        def search(row):
            while not stop.is_set():
                assert gallery.search(stable[row : row + 3], 1).ids[:, 0].tolist() == [row, row + 1, row + 2]

        with ThreadPoolExecutor(3) as threads:
            searches = [threads.submit(search, row) for row in (0, 700, 1400)]
            try:
                for seed in range(1, 9):  # enough rows to outgrow the buffers
                    rows = features(500, seed=seed)
                    ids = gallery.add(rows)
                    gallery.remove(ids[::2])
                    assert gallery.search(rows[1], 1).ids[0, 0] == ids[1]
                    assert ids[0] not in gallery.search(rows[0], 3).ids
            finally:
                stop.set()
        for done in searches:
            done.result()


def test_two_galleries_share_a_card_from_two_threads(engine, open_card):
    with ThreadPoolExecutor(2) as threads, threads.submit(open_card).result() as other:
        pair = Twins(engine, 900), Twins(other, 300, dim=256)
        assert all(threads.map(lambda twins: [twins.check() for _ in range(10)], pair))


def test_the_gil_is_free_while_the_card_works(engine, panel):
    twins = Twins(engine)
    panel.inject("hang")
    with ThreadPoolExecutor(1) as threads:
        search = threads.submit(twins.check)
        wait_for_hang(panel)  # this thread runs, with the search inside a pass
        assert not search.done()
        panel.inject("none")
        assert search.result().engine == "card"
