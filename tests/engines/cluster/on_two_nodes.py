"""A Ray cluster that the engine joins. test_ray.py runs these, in a network namespace."""

import os
import re
import secrets
import signal
import subprocess
import sys
import threading
import time
from functools import cache
from pathlib import Path

import psutil

import facesieve as fs
from facesieve.engines.cluster.connection import connect
from tests.engines.cluster.twins import SEARCHES, Twins
from tests.service.servers import plain

ADDRESS = "192.0.2.1:6379"


@cache
def cluster():
    """Ray's module, once both nodes are up."""
    token = secrets.token_hex(32)
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=token, RAY_USAGE_STATS_ENABLED="0")
    # With this file, Ray's head does not ask a metadata service which cloud it is in.
    (Path.home() / "ray_bootstrap_config.yaml").write_text("{}")
    start = [
        Path(sys.executable).with_name("ray"),
        "start",
        "--num-cpus=1",
        "--object-store-memory=100000000",
    ]
    for role in (["--head", "--include-dashboard=false"], ["--address", ADDRESS]):
        subprocess.run([*start, *role], check=True, stdout=sys.stderr)

    ray, deadline = connect(ADDRESS), time.monotonic() + 60
    while sum(node["Alive"] for node in ray.nodes()) < 2:  # `ray start` can return before its node has joined
        assert time.monotonic() < deadline, ray.nodes()
        time.sleep(0.1)
    return ray


@cache
def grown():
    cluster()
    twins = Twins(fs.RayEngine(ADDRESS), "int8")
    twins.grow_and_shrink()
    return twins


def nodes_in_use(twins):
    ray = cluster()
    return len(set(twins.ask_actors(lambda _: ray.get_runtime_context().get_node_id())))


def test_a_wrong_token_is_refused():
    cluster()
    intruder = [sys.executable, "-c", f"import facesieve; facesieve.RayEngine({ADDRESS!r})"]
    refused = subprocess.run(
        intruder, env=os.environ | {"RAY_AUTH_TOKEN": "0" * 64}, capture_output=True, text=True
    )
    assert "EngineError: cannot join Ray" in refused.stderr, refused.stderr


def test_each_node_has_a_shard():
    assert nodes_in_use(grown()) == 2


def test_the_manuals_example(monkeypatch):
    twins = grown()
    page = (Path(__file__).parents[3] / "docs/cluster.md").read_text()
    names = {"queries": twins.queries}
    monkeypatch.chdir(Path.home())
    twins.galleries[1].save("staff")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], names)
    assert names["matches"].stats.engine == "ray+cpu"
    assert plain(names["matches"]) == plain(twins.galleries[1].search(twins.queries))


def test_a_shard_killed_inside_its_search_is_replaced():
    twins = grown()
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


def test_a_row_removed_while_its_shard_is_dead_stays_gone():
    twins = grown()
    os.kill(twins.ask_actors(lambda _: os.getpid())[1], signal.SIGKILL)
    twins.remove(twins.galleries[1].search(twins.queries[1], 6).ids[0])
    twins.add(100)
    twins.agree()


def test_a_lost_nodes_shard_moves_to_the_other():
    twins = grown()
    raylets = [process for process in psutil.process_iter() if process.name() == "raylet"]
    max(raylets, key=lambda process: process.pid).kill()
    while sum(node["Alive"] for node in cluster().nodes()) > 1:
        twins.agree(SEARCHES[:1])
    twins.agree()
    assert nodes_in_use(twins) == 1
