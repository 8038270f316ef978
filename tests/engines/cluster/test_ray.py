"""Ray runs only in a network namespace that has nothing but loopback. The on_*.py files run there."""

import os
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

import facesieve as fs
from sim.virtual_card.machine import BUILT, install
from tests.engines.cluster import on_cards, on_one_machine, on_two_nodes
from tests.relay import Relay, names_of_tests

# Loopback gets a second address, which stands for the machine's outward one. Ray looks for that by asking
# for the route to 8.8.8.8, and sends nothing. There is no other route.
SET_UP = (
    "ip link set lo up && ip address add 192.0.2.1/32 dev lo && "
    'ip route add 8.8.8.8/32 dev lo src 192.0.2.1 && exec "$@"'
)
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.fixture(scope="module")
def isolated(request):
    """A second pytest for one scenario's module."""
    if not shutil.which("ip") or subprocess.run([*ISOLATED, "true"], check=False).returncode:
        pytest.skip("needs iproute2, and permission to make a network namespace")
    scenario = request.param

    def environment(home):
        variables = os.environ
        if scenario is on_cards:
            variables = install(home / "machine", BUILT / "small/virtual/facesieve.xclbin", cards=2)
        return variables | {"HOME": str(home), "RAY_TMPDIR": str(home)}

    python = [*ISOLATED, "sh", "-c", SET_UP, "sh", sys.executable]
    with closing(Relay(scenario.__file__, environment, python)) as relay:
        yield relay


@pytest.mark.parametrize(
    ("isolated", "test"),
    [
        pytest.param(module, name, id=name.rpartition("/")[2], marks=pytest.mark.xdist_group(module.__name__))
        for module in (on_one_machine, on_cards, on_two_nodes)
        for name in names_of_tests(module)
    ],
    indirect=["isolated"],
    scope="module",  # so that one Ray serves all the tests of a scenario
)
def test_in_a_network_of_its_own(isolated, test):
    isolated.run(test)


@pytest.mark.parametrize(
    "arguments", [{"shards": 0}, {"shards": 1.5}, {"address": 6379}, {"address": ""}, {"timeout": 0}]
)
def test_bad_arguments_are_refused_before_ray_starts(arguments):
    with pytest.raises(fs.InputError, match=next(iter(arguments))):
        fs.RayEngine(**arguments)
