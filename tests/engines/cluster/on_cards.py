"""Ray on a machine with two virtual cards. test_ray.py runs this, in a network namespace."""

import facesieve as fs
from sim.virtual_card.machine import Panel
from tests.engines.cluster.twins import Twins


def test_each_of_two_shards_takes_a_card_and_erases_it():
    engine = fs.RayEngine(shards=2)
    twins = Twins(engine, "float32", "card")
    searches = [{"k": 1}, {"k": 7, "per_subject": True}, {"k": 5, "where": {"site": 1}}]
    for count in (500, 2000):
        twins.add(count)
        twins.remove(twins.galleries[1].search(twins.queries[0], 5).ids[0])
        twins.agree(searches)
    assert all(Panel(card).counters()["passes"] and Panel(card).hbm(0)[:4096].any() for card in (0, 1))
    engine.close()
    assert not any(Panel(card).hbm(0)[:4096].any() for card in (0, 1))
