"""What test_ray.py runs, each scenario in a process and a network namespace of its own."""

import os
import re
import secrets
import signal
import subprocess
import sys
import threading
import time
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import psutil
import pytest

import facesieve as fs
from facesieve.engines.cluster.connection import connect
from sim.virtual_card.machine import Panel
from tests import cases
from tests.service.servers import FULL, in_process, plain, root

DIM = 48
SEARCHES = [
    {"k": 1},
    {"k": 40},
    {"k": None, "max_distance": 0.7},
    {"k": 7, "per_subject": True},
    {"k": 5, "where": {"site": 1}},
]


class Twins:
    """The same rows in a gallery on Ray and in one on this process's CPU."""

    def __init__(self, engine, dtype, scanner="cpu"):
        self.name = f"ray+{scanner}"
        self.engine, self.galleries = engine, [fs.Gallery(DIM, engine=x) for x in (engine, "cpu")]
        self.rows, self.queries = cases.make("ties" if dtype == "int8" else "noise", dtype, 9000, DIM, 9)
        self.added = 0

    def add(self, count):
        ids = np.arange(self.added, self.added + count)
        for gallery in self.galleries:
            gallery.add(self.rows[ids], ids, ids % 300, [{"site": int(id % 3)} for id in ids])
        self.added += count

    def remove(self, ids):
        assert [gallery.remove(ids) for gallery in self.galleries] == [len(ids)] * 2

    def agree(self, searches=SEARCHES):
        for options in searches:
            sharded, single = (gallery.search(self.queries, **options) for gallery in self.galleries)
            assert sharded.stats.engine == self.name
            np.testing.assert_array_equal(sharded.counts, single.counts)
            np.testing.assert_array_equal(sharded.flat.ids, single.flat.ids)
            np.testing.assert_array_equal(sharded.flat.distances, single.flat.distances)

    def grow_and_shrink(self):
        for count in (1, 500, 1, 4000):  # past the row at which the centre changes
            self.add(count)
            self.agree()
        self.remove(self.galleries[1].search(self.queries[0], 5).ids[0])
        self.add(3)
        self.agree()
        self.remove(self.galleries[1].ids[::2])  # enough to compact the gallery
        self.agree()

    def ask_actors(self, function):
        import ray

        return ray.get([link.actor.__ray_call__.remote(function) for link in self.engine._links.values()])


def local():
    engine = fs.RayEngine(shards=3)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    twins = Twins(engine, "float32")
    twins.grow_and_shrink()

    sockets = [x.laddr.ip for x in psutil.net_connections() if x.status == "LISTEN" or not x.raddr]
    assert len(sockets) > 3
    assert all(ip_address(address.removeprefix("::ffff:")).is_loopback for address in sockets), sockets
    assert (Path.home() / ".ray/auth_token").exists()

    id = twins.galleries[1].ids[5]
    feature = twins.galleries[1].get(id).values.tobytes()

    def holds(shard):
        return any(feature in x.values.tobytes() for x in shard._segments.values())

    assert sum(twins.ask_actors(holds)) == 1
    twins.remove([id])
    assert sum(twins.ask_actors(holds)) == 0

    # A shard that fails every time gives an error, never the other shards' hits.
    from facesieve.engines.cluster import engine as module

    class Dying(module.Shard):
        def search(self, *_):
            os._exit(1)

    module.Shard, sound = Dying, module.Shard
    os.kill(twins.ask_actors(lambda _: os.getpid())[0], signal.SIGKILL)
    with pytest.raises(fs.EngineError, match="failed 3 times"):
        twins.agree()
    module.Shard = sound
    twins.agree()

    # One that hangs is replaced.
    engine.timeout = 10
    stopped = twins.ask_actors(lambda _: os.getpid())[0]
    os.kill(stopped, signal.SIGSTOP)
    twins.agree(SEARCHES[:1])
    assert stopped not in twins.ask_actors(lambda _: os.getpid())
    engine.timeout = 120

    pids = twins.ask_actors(lambda _: os.getpid())
    engine.close()
    assert not psutil.wait_procs([psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)], 20)[1]
    with pytest.raises(fs.EngineError, match="closed"):
        twins.agree()

    served()

    names, counts = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    assert counts[names.index("OutNoRoutes")] == "0", "something tried to reach another machine"


def served():
    """`facesieve serve --engine ray`, with two galleries and a Ray of its own."""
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


def cards():
    """On a machine with two virtual cards, each of two actors takes one."""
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


def two_nodes():
    address, token = "192.0.2.1:6379", secrets.token_hex(32)
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=token, RAY_USAGE_STATS_ENABLED="0")
    # With this file, Ray's head does not ask a metadata service which cloud it is in.
    (Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
    start = [
        Path(sys.executable).with_name("ray"),
        "start",
        "--num-cpus=1",
        "--object-store-memory=100000000",
    ]
    for role in (["--head", "--include-dashboard=false"], ["--address", address]):
        subprocess.run([*start, *role], check=True, stdout=sys.stderr)

    intruder = [sys.executable, "-c", f"import facesieve; facesieve.RayEngine({address!r})"]
    refused = subprocess.run(
        intruder, env=os.environ | {"RAY_AUTH_TOKEN": "0" * 64}, capture_output=True, text=True
    )
    assert "EngineError: cannot join Ray" in refused.stderr, refused.stderr

    ray, deadline = connect(address), time.monotonic() + 60
    while sum(node["Alive"] for node in ray.nodes()) < 2:  # `ray start` can return before its node has joined
        assert time.monotonic() < deadline, ray.nodes()
        time.sleep(0.1)
    twins = Twins(fs.RayEngine(address), "int8")
    twins.grow_and_shrink()
    assert len(set(twins.ask_actors(lambda _: ray.get_runtime_context().get_node_id()))) == 2

    # The manual's example, as it stands.
    page = (Path(__file__).parents[3] / "docs/cluster.md").read_text()
    names = {"queries": twins.queries}
    os.chdir(Path.home())
    twins.galleries[1].save("staff")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    assert names["matches"].stats.engine == "ray+cpu"
    assert plain(names["matches"]) == plain(twins.galleries[1].search(twins.queries))

    # Hold one actor inside its search, and kill it there.
    inside = Path.home() / "searching"

    def stall(shard):
        if shard._number == 0:
            shard._engine.search = lambda *_: (inside.write_text(str(os.getpid())), time.sleep(600))

    def kill():
        while not (inside.exists() and inside.read_text()):
            time.sleep(0.01)
        os.kill(int(inside.read_text()), signal.SIGKILL)

    twins.ask_actors(stall)
    threading.Thread(target=kill, daemon=True).start()
    twins.agree()
    assert int(inside.read_text()) not in twins.ask_actors(lambda _: os.getpid())

    # A removal while an actor is dead still succeeds, and the row stays gone.
    os.kill(twins.ask_actors(lambda _: os.getpid())[1], signal.SIGKILL)
    twins.remove(twins.galleries[1].search(twins.queries[1], 6).ids[0])
    twins.add(100)
    twins.agree()

    # A whole node goes, and its shard moves to the other.
    raylets = [process for process in psutil.process_iter() if process.name() == "raylet"]
    max(raylets, key=lambda process: process.pid).kill()
    while sum(node["Alive"] for node in ray.nodes()) > 1:
        twins.agree(SEARCHES[:1])
    twins.agree()
    assert len(set(twins.ask_actors(lambda _: ray.get_runtime_context().get_node_id()))) == 1


if __name__ == "__main__":
    {"local": local, "cards": cards, "two_nodes": two_nodes}[sys.argv[1]]()
    print("passed")
