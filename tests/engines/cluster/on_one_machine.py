"""A Ray of the engine's own. test_ray.py runs these, in a network namespace."""

import os
import signal
from functools import cache
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest

import facesieve as fs
from facesieve.engines.cluster import engine as module
from tests import cases
from tests.engines.cluster.twins import DIM, SEARCHES, Twins
from tests.service.servers import FULL, in_process, plain, root


@cache
def grown():
    twins = Twins(fs.RayEngine(shards=3), "float32")
    twins.grow_and_shrink()
    return twins


@pytest.fixture(autouse=True)
def _nothing_tries_to_reach_another_machine():
    yield
    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    assert counts[names.index("OutNoRoutes")] == "0"


def test_shards_agree_with_one_cpu():
    grown().agree()


def test_ray_takes_no_signal():
    grown()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_ray_listens_only_on_loopback_and_needs_a_token():
    grown()
    sockets = [x.laddr.ip for x in psutil.net_connections() if x.status == "LISTEN" or not x.raddr]
    assert len(sockets) > 3
    assert all(ip_address(address.removeprefix("::ffff:")).is_loopback for address in sockets), sockets
    assert (Path.home() / ".ray/auth_token").exists()


def test_a_removed_row_leaves_its_shard():
    twins = grown()
    id = twins.galleries[1].ids[5]
    feature = twins.galleries[1].get(id).values.tobytes()

    def holds(shard):
        return any(feature in x.values.tobytes() for x in shard._segments.values())

    assert sum(twins.ask_actors(holds)) == 1
    twins.remove([id])
    assert sum(twins.ask_actors(holds)) == 0


def test_a_shard_that_always_fails_gives_an_error_and_not_the_other_shards_hits(monkeypatch):
    twins = grown()

    class Dying(module.Shard):
        def search(self, *_):
            os._exit(1)

    monkeypatch.setattr(module, "Shard", Dying)
    os.kill(twins.ask_actors(lambda _: os.getpid())[0], signal.SIGKILL)
    with pytest.raises(fs.EngineError, match="failed 3 times"):
        twins.agree()
    monkeypatch.undo()
    twins.agree()


def test_a_shard_that_hangs_is_replaced(monkeypatch):
    twins = grown()
    monkeypatch.setattr(twins.engine, "timeout", 10)
    stopped = twins.ask_actors(lambda _: os.getpid())[0]
    os.kill(stopped, signal.SIGSTOP)
    twins.agree(SEARCHES[:1])
    assert stopped not in twins.ask_actors(lambda _: os.getpid())


def test_closing_ends_the_shards():
    twins = grown()
    pids = twins.ask_actors(lambda _: os.getpid())
    grown.cache_clear()
    twins.engine.close()
    assert not psutil.wait_procs([psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)], 20)[1]
    with pytest.raises(fs.EngineError, match="closed"):
        twins.agree()


def test_serve_gives_each_gallery_its_shards():
    rows, queries = cases.make("noise", "float32", 300, DIM, 9)
    folders = [Path.home() / name for name in ("north", "south")]
    with fs.Gallery.create(folders[0], DIM) as north, fs.Gallery.create(folders[1], DIM) as south:
        north.add(rows[:100])
        with in_process(*folders, "--engine", "ray", "--shards", 2) as (url, process):
            for gallery in (south, north):
                with fs.connect(f"{root(url)}/galleries/{gallery.path.name}", FULL) as remote:
                    remote.add(rows[100:])
                    assert remote.remove(remote.search(queries[0], 3).ids[0]) == 3
                    found = remote.search(queries)
                assert found.stats.engine == "ray+cpu"
                assert plain(found) == plain(gallery.search(queries))
            children = psutil.Process(process.pid).children(recursive=True)
            assert sum("Shard" in "".join(child.cmdline()) for child in children) == 4
            process.terminate()
            assert process.wait(60) == 0
            assert not psutil.wait_procs(
                [x for x in children if x.is_running() and x.name() == "raylet"], 20
            )[1]
